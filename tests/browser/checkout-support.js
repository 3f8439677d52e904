// The demo's shop and Stellar node, and the service behind them.
import assert from 'node:assert/strict';
import { setTimeout as pause } from 'node:timers/promises';
import sdk from '../../examples/checkout/node_modules/@stellar/stellar-sdk/lib/index.js';
import { call, tokenFor } from './support.js';

/** @import {Keypair} from '../../examples/checkout/node_modules/@stellar/stellar-sdk/lib/index.js' */

export const { CHECKOUT_URL = '', CHECKOUT_SERVICE_URL = '' } = process.env;
const adminToken = tokenFor('admin');

/** @param {string} path */
export const asAdmin = async (path) => (await call(path, undefined, adminToken, CHECKOUT_SERVICE_URL)).data;

/** The delivery's escrow, once it has this status. @param {string} deliveryId @param {string} status */
export async function onceIt(deliveryId, status) {
  for (let tries = 0; tries < 240; tries++) {
    const escrow = await asAdmin(`escrow/delivery/${deliveryId}`);
    if (escrow?.lockStatus === status) return escrow;
    await pause(250);
  }
  assert.fail(`the escrow was never ${status}`);
}

/** @param {string} address @returns {Promise<Record<'serviceUrl' | 'rpcUrl' | 'token' | 'deliveryId', string>>} */
export async function orderAt(address) {
  const id = new URL(address).searchParams.get('order');
  return (await fetch(`${CHECKOUT_URL}/shop/orders/${id}`)).json();
}

/** @param {Keypair} keypair */
export const signerFor = (keypair) => sdk.contract.basicNodeSigner(keypair, sdk.Networks.TESTNET);

export async function newAccount() {
  const keypair = sdk.Keypair.random();
  await fetch(`${CHECKOUT_URL}/faucet/${keypair.publicKey()}`, { method: 'POST' });
  return keypair;
}

/** Pays for a new order with the call of a dry run, so that no escrow awaits the payment. */
export async function payUnprepared() {
  const { deliveryId, token, serviceUrl, rpcUrl } = await orderAt((await fetch(`${CHECKOUT_URL}/new-order`)).url);
  const payer = await newAccount();
  const terms = { deliveryId, payer: payer.publicKey() };
  const { data } = await call('escrow/prepare?dryRun=true', terms, token, serviceUrl);

  const account = { publicKey: terms.payer, ...signerFor(payer) };
  const client = await sdk.contract.Client.from({ ...data.call, ...account, rpcUrl, allowHttp: true });
  const payment = await Reflect.get(client, 'create_escrow')(data.call.arguments);
  await payment.signAndSend();
  return { deliveryId, onChainId: data.call.arguments.delivery_id };
}
