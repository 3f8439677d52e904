// @ts-check
// examples/checkout, as a customer uses it from another origin than the service's.
import assert from 'node:assert/strict';
import test from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { newPage, sees, tokenFor } from './support.js';

/** @typedef {import('playwright-core').Page} Page */

const { CHECKOUT_URL = '', CHECKOUT_SERVICE_URL = '' } = process.env;
const headers = { Authorization: `Bearer ${tokenFor('admin')}`, 'Content-Type': 'application/json' };

/** @param {string} path @param {object} [body] */
async function asAdmin(path, body) {
  const request = { method: body ? 'POST' : 'GET', headers, body: JSON.stringify(body) };
  return (await fetch(`${CHECKOUT_SERVICE_URL}/api/v1/${path}`, request)).json();
}

/** @param {Page} page @param {string} name */
const press = (page, name) => page.getByRole('button', { name }).click();

/** Opens a new order. `calls` gathers the changes that the page asks of the service, and their statuses.
 * @param {import('node:test').TestContext} t */
async function newOrder(t) {
  const page = await newPage(t);
  // Playwright answers preflights itself while it intercepts requests.
  await page.context().unrouteAll();
  /** @type {string[]} */
  const calls = [];
  page.on('response', (reply) => {
    const [, action] = reply.url().split('/api/v1/escrow/');
    if (action && reply.request().method() === 'POST') calls.push(`${action} ${reply.status()}`);
  });
  await page.goto(CHECKOUT_URL);
  await sees(page, 'Pay now');
  return { page, calls, escrowPath: `escrow/delivery/${new URL(page.url()).searchParams.get('order')}` };
}

/** @param {string} path */
async function onceFunded(path) {
  for (let tries = 0; tries < 600; tries++) {
    const { success, data } = await asAdmin(path);
    if (success) return data;
    await pause(100);
  }
  assert.fail('the escrow was never funded');
}

test('a customer who closes the tab straight after paying has a funded escrow', async (t) => {
  const { page, calls, escrowPath } = await newOrder(t);
  const [context, address] = [page.context(), page.url()];
  // The network takes the payment, and the tab closes before it hears so.
  await page.route('**/wallet/submit', () => {});
  const submitting = page.waitForRequest('**/wallet/submit');

  await press(page, 'Pay 100 USDC');
  await press(page, 'Approve');
  const submitted = await submitting;
  const { hash } = submitted.postDataJSON();
  await context.request.fetch(submitted);
  await page.close();

  const escrow = await onceFunded(escrowPath);
  assert.deepEqual(calls, ['fund?dryRun=true 200', 'fund 202']);
  assert.deepEqual([escrow.lockStatus, escrow.amountText, escrow.transactions[0].hash], ['locked', '100', hash]);
  const [entry] = (await asAdmin(`admin/audit?escrowId=${escrow._id}&outcome=success`)).data.entries;
  assert.deepEqual([entry.caller.userId, entry.verified], ['customer-1', true]);

  const later = await context.newPage();
  await later.goto(address);
  await sees(later, 'Your payment is held in escrow');
});

test('a customer pays, waits, and later releases the payment', async (t) => {
  const { page, calls, escrowPath } = await newOrder(t);

  await press(page, 'Pay 100 USDC');
  await press(page, 'Approve');
  await press(page, 'Release the payment');
  await press(page, 'Approve');
  await sees(page, 'The driver has been paid');

  const { data } = await asAdmin(escrowPath);
  assert.deepEqual([data.lockStatus, data.transactions.length], ['released', 2]);
  assert.deepEqual(calls.slice(0, 2), ['fund?dryRun=true 200', 'fund 202']);
  assert.deepEqual(calls.filter((call) => call.startsWith('release') && call.endsWith('200')), ['release?dryRun=true 200', 'release 200']);
  assert.deepEqual(page.problems, []);
});

test('a delivery that was paid for in another tab is refused before the wallet opens', async (t) => {
  const { page, calls, escrowPath } = await newOrder(t);
  const other = await page.context().newPage();
  await other.goto(page.url());
  await press(other, 'Pay 100 USDC');
  await press(other, 'Approve');
  await onceFunded(escrowPath);

  await press(page, 'Pay 100 USDC');

  await sees(page, 'has been paid for or settled already');
  assert.deepEqual(calls, ['fund?dryRun=true 409']);
  assert.equal(await page.getByRole('dialog').isVisible(), false);
  await press(page, 'Check again');
  await sees(page, 'Your payment is held in escrow');
});

test('a customer who declines in the wallet has reported nothing, and can still pay', async (t) => {
  const { page, calls } = await newOrder(t);

  await press(page, 'Pay 100 USDC');
  await press(page, 'Decline');

  await sees(page, 'Pay now');
  assert.deepEqual(calls, ['fund?dryRun=true 200']);
});
