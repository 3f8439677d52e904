// The code in docs/front-end.md, run against the service and the tests' Stellar node.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import test from 'node:test';
import sdk from '../../examples/checkout/node_modules/@stellar/stellar-sdk/lib/index.js';
import { CHECKOUT_URL, newAccount, orderAt, signerFor } from './checkout-support.js';
import { call } from './support.js';

/** @import {Keypair} from '../../examples/checkout/node_modules/@stellar/stellar-sdk/lib/index.js' */

const SDK = new URL('../../examples/checkout/node_modules/@stellar/stellar-sdk/lib/index.js', import.meta.url);
const guide = readFileSync(new URL('../../docs/front-end.md', import.meta.url), 'utf8');
const [, example] = guide.split(/^```(?:js)?$/m);
const source = example.replace('@stellar/stellar-sdk', SDK.href);
const { escrowClient } = await import(`data:text/javascript,${encodeURIComponent(source)}`);

async function newOrder() {
  const order = await orderAt((await fetch(`${CHECKOUT_URL}/new-order`)).url);
  const payer = await newAccount();
  const recipient = await newAccount();
  const terms = { deliveryId: order.deliveryId, payer: payer.publicKey(), recipient: recipient.publicKey() };

  /** @param {Keypair} keypair */
  const as = (keypair) => escrowClient({ ...order, ...signerFor(keypair) });
  return { order, payer, recipient, terms, as };
}

test("the guide's code pays, and releases only with the recipient's signature", async () => {
  const { payer, recipient, terms, as } = await newOrder();

  const escrow = await as(payer).pay(terms);
  assert.deepEqual([escrow.amountText, escrow.fundedBy], ['100', terms.payer]);

  await assert.rejects(as(payer).release(escrow._id), /txBadAuth/);
  assert.equal((await as(recipient).release(escrow._id)).lockStatus, 'released');
  await assert.rejects(as(payer).refund(escrow._id), { code: /invalid_state|already_released/ });
});

test("the guide's code refunds the payer", async () => {
  const { payer, terms, as } = await newOrder();
  const escrow = await as(payer).pay(terms);

  const refunded = await as(payer).refund(escrow._id);

  assert.deepEqual([refunded.lockStatus, refunded.transactions.length], ['refunded', 2]);
});

test('the node refuses a used number, a used sequence number and the wrong caller', async () => {
  const { order, payer, recipient, terms, as } = await newOrder();
  const prepared = (await call('escrow/prepare', terms, order.token, order.serviceUrl)).data.call;
  const { delivery_id } = prepared.arguments;

  /** @param {Keypair} keypair @param {string} name @param {object} values */
  async function build(keypair, name, values) {
    const account = { publicKey: keypair.publicKey(), ...signerFor(keypair) };
    const client = await sdk.contract.Client.from({ ...prepared, ...account, rpcUrl: order.rpcUrl, allowHttp: true });
    return Reflect.get(client, name)(values);
  }
  // Both pass their simulation, because the number is still free.
  const again = await build(payer, 'create_escrow', prepared.arguments);
  const rival = await build(recipient, 'create_escrow', { ...prepared.arguments, sender: terms.recipient });
  await as(payer).pay(terms);

  await assert.rejects(again.signAndSend(), /txBadSeq/);
  assert.equal((await rival.signAndSend()).getTransactionResponse.status, 'FAILED');

  const byPayer = await build(payer, 'release_escrow', { caller: terms.payer, delivery_id });
  await assert.rejects(byPayer.signAndSend(), /may not do this/);
  const forRecipient = await build(payer, 'release_escrow', { caller: terms.recipient, delivery_id });
  await assert.rejects(forRecipient.signAndSend(), /has not signed/);
});
