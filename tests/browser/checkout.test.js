// examples/checkout, as a customer uses it from another origin than the service's.
import assert from 'node:assert/strict';
import test from 'node:test';
import { asAdmin, CHECKOUT_URL, onceIt, orderAt } from './checkout-support.js';
import { hex, holdUp, newPage, press, sees } from './support.js';

/** @import {Page, Request} from 'playwright-core' */

const PAY = 'Pay 100 USDC';
const HELD = 'Your payment is held in escrow';

/** @param {Request} request */
const isSubmission = (request) => request.postData()?.includes('"sendTransaction"') ?? false;

/** Opens a new order. From all its tabs, `calls` gathers the service's answers to changes, and `sent` the node's.
 * @param {import('node:test').TestContext} t */
async function newOrder(t) {
  const page = await newPage(t);
  // Playwright answers preflights itself while it intercepts requests.
  await page.context().unrouteAll();

  /** @type {string[]} */
  const calls = [];
  /** @type {Promise<{status: string, hash: string}>[]} */
  const sent = [];
  page.context().on('response', (reply) => {
    const [, action] = reply.url().split('/api/v1/escrow/');
    if (action && reply.request().method() === 'POST') calls.push(`${action} ${reply.status()}`);
    if (isSubmission(reply.request())) sent.push(reply.json().then((body) => body.result));
  });

  await page.goto(`${CHECKOUT_URL}/new-order`);
  await sees(page, 'Pay now');
  return { page, calls, sent, ...(await orderAt(page.url())) };
}

/** @param {Page} page */
async function anotherTab(page) {
  const other = await page.context().newPage();
  await other.goto(page.url());
  return other;
}

/** Taps twice at one point, whatever is there by the second time. @param {Page} page @param {string} name */
const doubleTap = (page, name) => page.getByRole('button', { name }).dblclick({ delay: 50 });

test('a customer pays, and later releases the payment', async (t) => {
  const { page, calls, sent, deliveryId } = await newOrder(t);
  await sees(page, `Order ${deliveryId}`);

  await press(page, PAY);
  await press(page, 'Approve');
  await press(page, 'Release the payment');
  await sees(page, 'as the recipient');
  await press(page, 'Approve');
  await sees(page, 'The driver has been paid');

  const { transactions, settlement } = await onceIt(deliveryId, 'released');
  const hashes = (await Promise.all(sent)).map(({ hash }) => hash);
  assert.deepEqual([transactions[0].hash, transactions[1].hash], hashes);
  assert.equal(settlement.feeAmountText, '2.5');
  assert.deepEqual(calls, ['prepare 201', 'release?dryRun=true 200']);
  assert.deepEqual(page.problems, []);
});

test('of two tabs that pay at once, one pays and both show it', async (t) => {
  const { page, calls, sent, deliveryId } = await newOrder(t);
  const tabs = [page, await anotherTab(page)];
  for (const tab of tabs) {
    await press(tab, PAY);
    await sees(tab, 'as the payer');
  }

  await Promise.all(tabs.map((tab) => press(tab, 'Approve')));
  await Promise.all(tabs.map((tab) => sees(tab, HELD)));

  const answers = await Promise.all(sent);
  const taken = answers.filter(({ status }) => status === 'PENDING');
  const { transactions } = await onceIt(deliveryId, 'locked');
  assert.deepEqual(calls, ['prepare 201', 'prepare 200']);
  assert.deepEqual([answers.length, taken.length, transactions.length], [2, 1, 1]);
  assert.equal(transactions[0].hash, taken[0].hash);
  assert.equal((await asAdmin('admin/status')).chain.openDiscrepancies, 0);
});

test('a customer who closes the tab straight after paying has a funded escrow', async (t) => {
  const { page, calls, rpcUrl, deliveryId } = await newOrder(t);
  const context = page.context();
  const address = page.url();
  // The network takes the payment, and the tab closes before it hears so.
  await page.route(`${rpcUrl}/`, (route) => isSubmission(route.request()) || route.continue());
  const submitting = page.waitForRequest(isSubmission);

  await press(page, PAY);
  await press(page, 'Approve');
  const data = (await submitting).postDataJSON();
  await page.close();
  const { result } = await (await context.request.post(rpcUrl, { data })).json();

  const escrow = await onceIt(deliveryId, 'locked');
  assert.deepEqual(calls, ['prepare 201']);
  assert.deepEqual([escrow.amountText, escrow.transactions[0].hash], ['100', result.hash]);

  const later = await context.newPage();
  await later.goto(address);
  await sees(later, HELD);
});

test('a double tap pays once, and stays on its order', async (t) => {
  const { page, calls, sent } = await newOrder(t);
  const address = page.url();
  // The wallet must not open under the second tap.
  const resume = await holdUp(page, '**/faucet/*');

  await doubleTap(page, PAY);
  resume();
  await doubleTap(page, 'Approve');
  await sees(page, HELD);

  assert.equal(page.url(), address);
  assert.deepEqual([calls, sent.length], [['prepare 201'], 1]);
});

test('a delivery that was paid for in another tab is refused before the wallet opens', async (t) => {
  const { page, calls, deliveryId } = await newOrder(t);
  // This tab must not learn of the payment by itself.
  await page.route('**/escrow/delivery/*', () => {});
  const other = await anotherTab(page);
  await press(other, PAY);
  await press(other, 'Approve');
  await onceIt(deliveryId, 'locked');

  await press(page, PAY);

  await sees(page, 'has been paid for or settled already');
  assert.deepEqual(calls, ['prepare 201', 'prepare 409']);
  assert.equal(await page.getByRole('dialog').isVisible(), false);
});

test('a customer who declines in the wallet has sent nothing, and can still pay', async (t) => {
  const { page, sent } = await newOrder(t);

  await press(page, PAY);
  await press(page, 'Decline');
  await sees(page, 'Pay now');
  assert.equal(sent.length, 0);

  await press(page, PAY);
  await press(page, 'Approve');
  await sees(page, HELD);
});

test('a broken link says so, and opens no order', async (t) => {
  const page = await newPage(t);

  for (const query of [`?order=${hex(12)}`, `?order=${hex(9)}`, '?order=', '']) {
    await page.goto(`${CHECKOUT_URL}/${query}`);

    await sees(page, 'This link does not lead to an order');
    assert.equal(page.url(), `${CHECKOUT_URL}/${query}`);
    assert.equal(await page.getByRole('button').count(), 0);
  }
});
