// Answering "where is my money": one box for every name, and the list of those who wait.
import assert from 'node:assert/strict';
import test from 'node:test';
import { Redis } from 'ioredis';
import { ObjectId } from 'mongodb';
import { database } from './database.js';
import {
  dashboard,
  fitsThePhone,
  fund,
  hex,
  lookUp,
  PHONE,
  post,
  press,
  REDIS_URL,
  sees,
  tokenFor,
} from './support.js';

const stored = database(process.env.MONGODB_URI);

/** Writes as the Node backend does. @param {string} collection @param {string} id @param {object} fields */
const set = (collection, id, fields) =>
  stored.collection(collection).updateOne({ _id: new ObjectId(id) }, { $set: fields });

test('one box: support finds an escrow by each of its names, however it is pasted', async (t) => {
  const [userId, driverId] = [hex(12), hex(12)];
  const trackingNumber = `SWIFT-${hex(4)}`.toUpperCase();
  const fundedBy = 'GAAZI4TCR3TY5OJHCTJC2A4QSY6CJWJH5IAJTGKIN2ER7LBNVKOCCWN7';
  const formerContractId = `C${hex(8)}`;
  const escrow = await fund({ fundedBy, createDelivery: { userId, driverId } });
  await set('deliveries', escrow.delivery, { trackingNumber });
  await set('escrows', escrow._id, { formerContractId });
  const page = await dashboard(t, { token: tokenFor('support') });

  const pasted = [`“${trackingNumber}”.`, `"${escrow._id}",`, `(${escrow.delivery})`];
  for (const name of [trackingNumber, fundedBy, userId, driverId, formerContractId, ...pasted]) {
    await lookUp(page, name);
    await sees(page.locator('#escrow'), escrow._id);
  }

  assert.equal(await page.locator('#escrow button').count(), 0);
  assert.deepEqual(page.problems, []);
});

test('one box: an attempt that named the contract id is in the trail, and its hash leads there', async (t) => {
  const escrow = await fund();
  const transactionHash = hex(32);
  const { requestId } = await post('release', { escrowId: escrow.contractId, transactionHash, ledger: -1 });
  const page = await dashboard(t);

  for (const name of [escrow._id, escrow.delivery, escrow.contractId, transactionHash, requestId]) {
    await lookUp(page, name);
    await sees(page.locator('#trail'), requestId);
    assert.equal(await page.locator('#trail tbody tr').count(), 2);
    assert.equal(await page.locator('#attempts').count(), 0);
  }
});

test('one box: a refused hash says so and why, and the true one does not', async (t) => {
  const escrow = await fund();
  const [paid, refused] = [hex(32), hex(32)];
  await post('release', { escrowId: escrow._id, transactionHash: paid, amount: 1 });
  await post('release', { escrowId: escrow._id, transactionHash: paid });
  await post('release', { escrowId: escrow._id, transactionHash: refused });
  const page = await dashboard(t);

  await lookUp(page, refused);
  await sees(page.locator('#escrow').getByRole('alert'), /this hash was refused.*already been released/);

  await lookUp(page, paid);
  await sees(page.locator('#escrow'), paid);
  assert.equal(await page.locator('#escrow').getByRole('alert').count(), 0);
});

test('one box: a look-up that failed tries again by itself', async (t) => {
  const escrow = await fund();
  const page = await dashboard(t);
  await page.route('**/api/v1/escrow/*', (route) => route.abort());
  await lookUp(page, escrow._id);
  await sees(page, 'cannot be read now');

  await page.unroute('**/api/v1/escrow/*');

  await sees(page.locator('#escrow'), escrow.delivery);
});

test('delivered and unpaid: Attention leads to a list of who waits, and for how long', async (t) => {
  const [userId, driverId] = [hex(12), hex(12)];
  const waiting = await fund({ createDelivery: { userId, driverId } });
  const travelling = await fund();
  await set('deliveries', waiting.delivery, { status: 'completed' });
  await set('escrows', waiting._id, { expiresAt: new Date(Date.now() - 50 * 3_600_000) });
  t.after(() => post('release', { escrowId: waiting._id, transactionHash: hex(32) }));
  const page = await dashboard(t, PHONE);

  await page.getByRole('button', { name: /^Delivered and unpaid: \d/ }).click();

  await page.getByRole('heading', { name: 'Escrows: delivered and unpaid' }).waitFor();
  const row = page.locator('#escrows tr', { hasText: waiting._id });
  for (const text of [userId, driverId, 'overdue by 2 d']) await sees(row, text);
  assert.equal(await page.getByText(travelling._id).count(), 0);
  for (const width of [360, 720, 900, 1280]) {
    await page.setViewportSize({ width, height: 740 });
    await fitsThePhone(page);
  }
  assert.deepEqual(page.problems, []);
});

test("an escrow's page says that its lock is held, until it is removed", async (t) => {
  const redis = new Redis(REDIS_URL);
  t.after(() => redis.quit());
  const escrow = await fund();
  await redis.set(`escrow:release:${escrow._id}`, 'the-holder', 'EX', 600);
  const page = await dashboard(t, { at: `#escrows?find=${escrow._id}` });
  await sees(page.locator('#escrow'), 'Its lock is held by the-holder');

  await press(page, 'Unlock');
  await press(page, 'Remove lock');

  await page.getByText('Its lock is held').waitFor({ state: 'detached' });
  assert.equal(await redis.exists(`escrow:release:${escrow._id}`), 0);
});
