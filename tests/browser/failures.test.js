// Putting things right on the dashboard, and what it says when things go wrong.
import assert from 'node:assert/strict';
import test, { after, beforeEach } from 'node:test';
import Redis from 'ioredis';
import { BASE_URL, dashboard, fund, hex, lookUp, newPage, post, sees, signIn, tokenFor } from './support.js';

const redis = new Redis(process.env.REDIS_URL);
beforeEach(() => redis.flushall());
after(() => redis.quit());

const press = (page, name) => page.getByRole('button', { name, exact: true }).click();

test('an admin corrects an escrow, and sees a refusal and then before and after first', async (t) => {
  const escrow = await fund();
  await post('release', { escrowId: escrow._id, transactionHash: hex(32) });
  const page = await dashboard(t);
  const form = page.locator('#edit-correction');

  await lookUp(page, escrow._id);
  await press(page, 'Correct this escrow');
  await form.getByLabel('Reason').fill('Released by <b>mistake</b>');
  await press(page, 'Preview');
  await sees(form, 'would change nothing');
  await form.locator('[name=lockStatus]').selectOption('locked');
  await press(page, 'Preview');
  await sees(page.locator('#confirm-correction'), 'released → locked');
  assert.equal((await post('refund', { escrowId: escrow._id, transactionHash: hex(32) })).code, 'already_released');
  await press(page, 'Store correction');

  await sees(page.locator('#lookup'), 'by operator: Released by <b>mistake</b>');
  assert.equal((await post('refund', { escrowId: escrow._id, transactionHash: hex(32) })).status, 'success');
  assert.deepEqual(page.problems, []);
});

test("a refused attempt's hash, request id and contract id each lead to it", async (t) => {
  const [escrow, transactionHash, contract] = [await fund(), hex(32), `C${hex(8)}`];
  const { requestId } = await post('release', { escrowId: escrow._id, transactionHash, amount: 1 });
  await post('release', { escrowId: contract, transactionHash: hex(32) });
  const page = await dashboard(t);

  for (const name of [transactionHash, requestId]) {
    await lookUp(page, contract);
    for (const text of ['these attempts are on record', 'escrow_not_found']) await sees(page.locator('#lookup'), text);
    await lookUp(page, name);
    await sees(page.locator('#lookup'), escrow.delivery);
  }
});

test('while MongoDB is frozen, a reload keeps the admin in, the locks are listed, and no unlock is claimed', async (t) => {
  const [name, mongod] = [hex(12), Number(process.env.MONGOD_PID)];
  await redis.set(`escrow:release:${name}`, 'holder', 'EX', 86_400);
  const page = await newPage(t);
  await page.goto(`${BASE_URL}/admin`);
  await signIn(page, tokenFor('admin', hex(12)));
  await sees(page, 'Stuck locks: 1');

  process.kill(mongod, 'SIGSTOP');
  try {
    await sees(page, 'Releases are stopped: MongoDB');
    await page.reload();
    await sees(page, 'Stuck locks: 1');
    assert.equal(await page.locator('#sign-in').isVisible(), false);
    await press(page, `Unlock ${name}`);
    await press(page, 'Remove lock');
    await sees(page.locator('#locks .outcome'), 'nothing was changed');
  } finally {
    process.kill(mongod, 'SIGCONT');
  }

  await sees(page, 'Ready to release');
  await page.waitForResponse((reply) => reply.url().includes('locks/history') && reply.ok());
  assert.equal(await page.locator('#history tr', { hasText: name }).filter({ hasText: 'Removed by force' }).count(), 0);
  assert.equal(await redis.get(`escrow:release:${name}`), 'holder');
});

test("each Redis node's health is shown, and releases stop once most are down", async (t) => {
  const nodes = process.env.REDLOCK_URLS.split(',').map((url) => new Redis(url));
  t.after(() => Promise.all(nodes.map((node) => node.quit())));
  const page = await newPage(t);
  const shown = (node) => page.locator('#dependencies div', { hasText: String(node.options.port) });
  await page.goto(`${process.env.REDLOCK_URL}/admin`);
  for (const node of nodes) await sees(shown(node), 'ready');

  await nodes[0].config('SET', 'maxmemory', '1');
  await shown(nodes[0]).locator('.bad').waitFor();
  await sees(page, 'Ready to release');
  await nodes[1].config('SET', 'maxmemory', '1');

  await sees(page, 'Releases are stopped: Redis is unavailable');
  await sees(shown(nodes[2]), 'ready');
});

test("Stellar's health is shown, up and down", async (t) => {
  const page = await newPage(t);
  const stellar = page.locator('#dependencies div', { hasText: 'Stellar RPC' });
  await page.goto(`${process.env.FULL_URL}/admin`);
  await sees(stellar, /^connected/);

  await fetch(`${process.env.NETWORK_URL}/toggle`);
  await sees(stellar, 'disconnected');
  await sees(page, 'Releases are stopped: Stellar RPC is unavailable');
  await fetch(`${process.env.NETWORK_URL}/toggle`);

  await sees(page, 'Ready to release');
});

test('the headline does not say ready while a contract holds less than it owes', async (t) => {
  const acknowledged = { by: 'operator', note: 'The owner is told' };
  const entries = [{ id: hex(12), kind: 'contract_shortfall', detail: 'The contract holds 1 XLM', acknowledged }];
  const chain = { openDiscrepancies: 1, shortfalls: 1 };
  const page = await newPage(t);
  await page.route('**/admin/status', (route) => route.fulfill({ json: { data: { caller: { userId: 'operator', role: 'admin' }, chain } } }));
  await page.route('**/admin/discrepancies?*', (route) => route.fulfill({ json: { data: { entries, nextCursor: null } } }));
  await page.goto(`${BASE_URL}/admin`);
  await signIn(page, tokenFor('admin'));

  await sees(page.locator('#discrepancies'), 'Acknowledged by operator: The owner is told');
  await sees(page.locator('#health'), 'A contract holds less than it owes');
  chain.shortfalls = 0;
  await sees(page.locator('#health'), 'Ready to release');
});

test('a discrepancy leads to recording its funding with every digit, or to correcting its escrow', async (t) => {
  const [escrow, deliveryId, transactionHash] = [await fund(), hex(12), hex(32)];
  const wrong = await fund({ deliveryId, createDelivery: {} });
  const admin = tokenFor('admin');
  const undo = { escrowId: wrong._id, updatedAt: wrong.updatedAt, reason: 'Another delivery', lockStatus: 'pending' };
  assert.equal((await post('correct', undo, admin)).status, 'success');
  const unrecorded = { id: hex(12), kind: 'unrecorded_funding', contractId: `C${hex(8)}`, onChainId: 7, amount: 'DIGITS', asset: 'XLM', transactionHash };
  const entries = [unrecorded, { id: hex(12), kind: 'contradicts_record', escrowId: escrow._id }].map((entry) => ({ detail: '', ...entry }));
  const page = await newPage(t);
  // Only the two lists are made up. The buttons reach the real service.
  await page.route('**/admin/status', (route) => route.fulfill({ json: { data: { caller: { userId: 'operator', role: 'admin' }, chain: { openDiscrepancies: 2 } } } }));
  await page.route('**/admin/discrepancies?*', (route) => route.fulfill({ body: JSON.stringify({ data: { entries, nextCursor: null } }).replace('"DIGITS"', '123456789012.1234567') }));
  await page.goto(`${BASE_URL}/admin`);
  await signIn(page, tokenFor('admin'));
  const section = page.locator('#discrepancies');

  await section.getByRole('button', { name: 'Record' }).click();
  await page.getByLabel('For the delivery with id').fill(deliveryId);
  await press(page, 'Record funding');
  await sees(section, 'Recorded.');
  await section.getByRole('button', { name: 'Correct' }).click();
  await page.locator('#edit-correction').getByLabel('Reason').fill('A typing error');
  await page.locator('#edit-correction [name=amount]').fill('100');
  await press(page, 'Preview');
  await press(page, 'Store correction');
  await sees(section, 'Corrected.');

  const headers = { Authorization: `Bearer ${admin}` };
  const stored = async (id) => (await (await fetch(`${BASE_URL}/api/v1/escrow/${id}`, { headers })).json()).data.escrow;
  assert.deepEqual([(await stored(wrong._id)).amountText, (await stored(escrow._id)).amountText], ['123456789012.1234567', '100']);
  assert.deepEqual(page.problems, []);
});

test("a removed receiver's events are dismissed only after a confirmation", async (t) => {
  const page = await newPage(t);
  const removed = [{ id: 'old', url: 'https://backend.example/hook', backlog: 3, oldestUnsentAt: '2026-01-15T10:30:00.000Z' }];
  await page.route('**/admin/webhooks', (route) => route.fulfill({ json: { data: { receivers: [], removed } } }));
  await page.goto(`${BASE_URL}/admin`);
  await signIn(page, tokenFor('admin'));

  await press(page, 'Dismiss');
  const [reply] = await Promise.all([page.waitForResponse('**/admin/webhooks/removed/old'), press(page, 'Give them up')]);

  assert.deepEqual([reply.request().method(), (await reply.json()).code], ['DELETE', 'receiver_not_found']);
  await sees(page.locator('#webhooks'), 'No such webhook receiver');
});
