// What the dashboard says when things go wrong.
import assert from 'node:assert/strict';
import test, { after, beforeEach } from 'node:test';
import { Redis } from 'ioredis';
import { BASE_URL, hex, newPage, press, REDIS_URL, sees, signIn, tokenFor } from './support.js';

const redis = new Redis(REDIS_URL);
beforeEach(() => redis.flushall());
after(() => redis.quit());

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
    await sees(page.getByRole('dialog'), 'nothing was changed');
  } finally {
    process.kill(mongod, 'SIGCONT');
  }

  await sees(page, 'Ready to release');
  await page.waitForResponse((reply) => reply.url().includes('locks/history') && reply.ok());
  assert.equal(await page.locator('#history tr', { hasText: name }).filter({ hasText: 'Removed by force' }).count(), 0);
  assert.equal(await redis.get(`escrow:release:${name}`), 'holder');
});

test("each Redis node's health is shown, and releases stop once most are down", async (t) => {
  const nodes = (process.env.REDLOCK_URLS ?? '').split(',').map((url) => new Redis(url));
  t.after(() => Promise.all(nodes.map((node) => node.quit())));
  const page = await newPage(t);
  const shown = (/** @type {Redis} */ node) => page.locator('#health dl div', { hasText: String(node.options.port) });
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
  const stellar = page.locator('#health dl div', { hasText: 'Stellar RPC' });
  await page.goto(`${process.env.FULL_URL}/admin`);
  await sees(stellar, /^connected/);

  await fetch(`${process.env.NETWORK_URL}/toggle`);
  await sees(stellar, 'disconnected');
  await sees(page, 'Releases are stopped: Stellar RPC is unavailable');
  await fetch(`${process.env.NETWORK_URL}/toggle`);

  await sees(page, 'Ready to release');
});

test('the headline does not say ready while a contract holds less than it owes', async (t) => {
  const acknowledged = { by: 'operator', note: 'The owner is told', at: new Date().toISOString() };
  const entries = [{ id: hex(12), kind: 'contract_shortfall', detail: 'The contract holds 1 XLM', acknowledged }];
  const chain = { openDiscrepancies: 1, shortfalls: 1 };
  const page = await newPage(t);
  await page.route('**/admin/status', (route) =>
    route.fulfill({ json: { data: { caller: { userId: 'operator', role: 'admin' }, chain } } }),
  );
  await page.route('**/admin/discrepancies?*', (route) =>
    route.fulfill({ json: { data: { entries, nextCursor: null } } }),
  );
  await page.goto(`${BASE_URL}/admin`);
  await signIn(page, tokenFor('admin'));

  await sees(page.locator('#discrepancies'), /Acknowledged by operator .*: The owner is told/);
  await sees(page.locator('#health'), 'A contract holds less than it owes');
  chain.shortfalls = 0;
  await sees(page.locator('#health'), 'Ready to release');
});

test("a removed receiver's events are dismissed only after a confirmation", async (t) => {
  const page = await newPage(t);
  const removed = [
    { id: 'old', url: 'https://backend.example/hook', backlog: 3, oldestUnsentAt: '2026-01-15T10:30:00.000Z' },
  ];
  await page.route('**/admin/webhooks', (route) => route.fulfill({ json: { data: { receivers: [], removed } } }));
  await page.goto(`${BASE_URL}/admin`);
  await signIn(page, tokenFor('admin'));

  await press(page, 'Dismiss');
  const [reply] = await Promise.all([
    page.waitForResponse('**/admin/webhooks/removed/old'),
    press(page, 'Give them up'),
  ]);

  assert.deepEqual([reply.request().method(), (await reply.json()).code], ['DELETE', 'receiver_not_found']);
  await sees(page.getByRole('dialog'), 'No such webhook receiver');
});
