// Support's and finance's questions on the dashboard, and the optional parts.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, request as forward } from 'node:http';
import test, { after, beforeEach } from 'node:test';
import Redis from 'ioredis';
import { BASE_URL, dashboard, fund, hex, lookUp, newPage, post, sees, signIn, tokenFor } from './support.js';

const PHONE = { viewport: { width: 360, height: 740 } };
const redis = new Redis(process.env.REDIS_URL);
beforeEach(() => redis.flushall());
after(() => redis.quit());

test('a hash or a shared contract leads to an escrow, which updates and survives a reload and Back', async (t) => {
  const [contractId, transactionHash] = [`C${hex(8)}`, hex(32)];
  const [first, second] = [await fund({ contractId, transactionHash, fundedBy: 'GPAYER' }), await fund({ contractId })];
  const page = await dashboard(t);
  const lookup = page.locator('#lookup');

  await lookUp(page, transactionHash);
  await sees(lookup, 'GPAYER');
  await post('resolve', { escrowId: first._id, transactionHash: hex(32), payerAmount: 600 });
  const { requestId } = await post('release', { escrowId: first._id, transactionHash: hex(32) });
  for (const text of ['To the payee400', 'cannot be released from status: resolved', requestId]) await sees(lookup, text);

  await lookUp(page, contractId);
  await lookup.getByRole('button', { name: second._id }).click();
  await page.reload();
  await sees(lookup, second.delivery);
  await page.goBack();
  await sees(lookup, 'Several escrows match.');
  assert.deepEqual(page.problems, []);
});

test('the list is filtered, paged, exported and added up, and a long trail is paged', async (t) => {
  const asset = `A${hex(4)}`.toUpperCase();
  const escrows = [];
  for (let i = 0; i < 12; i++) escrows.push(await fund({ asset, amount: 0.1 }));
  for (let i = 0; i < 30; i++) await post('resolve', { escrowId: escrows[0]._id, transactionHash: hex(32), payerAmount: 5 });
  const page = await dashboard(t);
  const list = page.locator('#escrows');

  await list.getByLabel('Asset').fill(asset);
  await page.keyboard.press('Enter');
  await page.waitForResponse(new RegExp(asset));
  await list.getByRole('button', { name: 'Older' }).click();
  await list.getByRole('button', { name: escrows[0]._id }).click();
  await page.locator('#trail').getByRole('button', { name: 'Older' }).click();
  await sees(page.locator('#trail'), 'success');

  const [download] = await Promise.all([page.waitForEvent('download'), page.getByRole('button', { name: 'Export CSV' }).click()]);
  assert.equal(readFileSync(await download.path(), 'utf8').trim().split('\n').length, 13);
  await page.getByRole('button', { name: 'Add up' }).click();
  await sees(page.locator('#totals tr', { hasText: asset }), /^1\.2$/);
  assert.equal(await page.locator('#webhooks, #discrepancies').filter({ visible: true }).count(), 0);
  assert.deepEqual(page.problems, []);
});

test('the next person sees nothing of the last, also while the service does not answer', async (t) => {
  const escrow = await fund();
  const page = await dashboard(t);
  await lookUp(page, escrow._id);
  await sees(page.locator('#lookup'), escrow.delivery);
  await page.getByRole('button', { name: 'Sign out' }).click();

  await page.route('**/api/**', () => {});
  await signIn(page, 'junk.token');
  await sees(page, 'Checking the token');
  assert.ok(!(await page.locator('body').textContent()).includes(escrow._id) && !page.url().includes(escrow._id));
  assert.equal(await page.locator('#console').isVisible(), false);

  await page.unroute('**/api/**');
  assert.match(await page.locator('#sign-in code').textContent(), /--user YOUR_NAME/);
  await signIn(page, tokenFor('admin', 'second'));
  await sees(page, 'Signed in as second (admin)');
});

test('a stuck lock comes first and is flagged, and a lost reply is said to be one', async (t) => {
  const stuck = `C${'Z'.repeat(55)}`;
  for (let i = 0; i < 120; i++) await redis.set(`escrow:release:${hex(12)}`, 'busy', 'PX', 25_000);
  await redis.set(`escrow:release:${stuck}`, 'stuck');
  const page = await dashboard(t, PHONE);
  await sees(page, 'Stuck locks: 1');
  await page.clock.install();
  assert.equal(await page.locator('#locks td').first().textContent(), stuck);
  const unlock = async () => {
    await page.getByRole('button', { name: `Unlock ${stuck}` }).click();
    await page.getByRole('button', { name: 'Remove lock' }).click();
  };

  await page.route('**/admin/locks/C*', (route) => route.abort(), { times: 1 });
  await unlock();
  await sees(page.locator('#locks .outcome'), 'The outcome is unknown');
  await page.clock.fastForward(60_000);
  assert.match(await page.locator('#locks .outcome').textContent(), /unknown/);
  await unlock();

  await sees(page, `Removed the lock on ${stuck}`);
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), 'it scrolls sideways on a phone');
});

test('an outage is a gap in the plot', async (t) => {
  const page = await dashboard(t);
  await sees(page.locator('#releases'), 'Peak');

  await page.route('**/metrics', (route) => route.abort(), { times: 1 });

  await page.locator('#releases polyline').nth(1).waitFor({ state: 'attached' });
});

test('with the chain and webhooks on, their trouble is flagged and can be dealt with', async (t) => {
  const page = await newPage(t);
  await page.goto(`${process.env.FULL_URL}/admin`);
  await signIn(page, tokenFor('admin'));
  for (const text of ['Open discrepancies: 1', 'Follower lag', 'Webhook backlog: 1', 'Overdue escrows: 1']) await sees(page, text);

  const second = await newPage(t);
  await second.goto(`${process.env.FULL_URL}/admin`);
  await signIn(second, tokenFor('admin', 'second'));
  for (const [operator, note] of [[page, 'Nothing was missed'], [second, 'I looked too']]) {
    await operator.getByRole('button', { name: 'Acknowledge' }).click();
    await operator.getByLabel('What was done about it').fill(note);
  }
  await page.keyboard.press('Enter');
  await sees(page, 'No discrepancy is open.');
  await second.keyboard.press('Enter');
  await sees(second, 'already closed by operator, who noted: Nothing was missed. Your note was not kept: I looked too');

  await page.getByRole('button', { name: /^Replay/ }).click();
  await page.getByLabel('Since (UTC)').fill('2026-01-01T00:00');
  await page.getByRole('button', { name: 'Send again' }).click();
  await sees(page, 'The replay has started.');
  assert.deepEqual(page.problems, []);
});

test("the viewer's examples work in order, on a phone and under a path prefix", async (t) => {
  const proxy = createServer((request, response) => {
    if (!request.url.startsWith('/pay/')) return response.writeHead(404).end();
    const pass = (reply) => reply.pipe(response.writeHead(reply.statusCode, reply.headers));
    request.pipe(forward(BASE_URL + request.url.slice(4), { method: request.method, headers: request.headers }, pass));
  }).listen(0, '127.0.0.1');
  await once(proxy, 'listening');
  t.after(() => proxy.close().closeAllConnections());
  const page = await newPage(t, { ...PHONE, isMobile: true });
  await page.goto(`http://127.0.0.1:${proxy.address().port}/pay/docs`);
  await sees(page, 'escrow-release token');
  assert.equal(await page.title(), 'escrow-release API');
  await page.getByRole('button', { name: 'Authorize' }).first().click();
  await page.locator('.modal-ux input').fill(tokenFor('admin'));
  await page.locator('.modal-ux .authorize').click();
  await page.locator('.modal-ux .btn-done').click();

  for (const [operation, status] of [['fund', 201], ...['release', 'getEscrow', 'getEscrowByDelivery', 'getEscrowByContract', 'listEscrows'].map((name) => [name, 200])]) {
    const block = page.locator(`#operations-escrow-${operation}`);
    await block.locator('.opblock-summary-control').click();
    await block.getByRole('button', { name: 'Try it out' }).click();
    const [reply] = await Promise.all([page.waitForResponse('**/pay/api/**'), block.getByRole('button', { name: 'Execute' }).click()]);
    assert.equal(reply.status(), status);
    assert.match(await reply.text(), /CEXAMPLE/);
  }
  assert.deepEqual(await page.evaluate(() => [innerWidth, document.documentElement.scrollWidth]), [360, 360]);
});

test("finance gets a month's statement in its time zone, with a plot, the drivers and the file, and no control", async (t) => {
  const [asset, driverId] = [`S${hex(4)}`.toUpperCase(), hex(4)];
  const escrow = await fund({ asset, amount: '30.5', createDelivery: { driverId } });
  await fund({ asset, amount: 12 });
  await post('release', { escrowId: escrow._id, transactionHash: hex(32) });
  const page = await newPage(t);
  const statement = page.locator('#statement');
  await page.goto(`${BASE_URL}/admin#find=${escrow._id}`);
  await signIn(page, tokenFor('finance'));

  await page.getByRole('button', { name: 'Show statement' }).click();
  await sees(statement, `${asset} held`);
  assert.deepEqual(await statement.locator('tr', { hasText: asset }).first().locator('td').allTextContents(), [asset, '0', '42.5', '30.5', '0', '0', '0', '12']);
  await sees(statement.locator('#drivers tr', { hasText: driverId }), '30.5');
  const [file] = await Promise.all([page.waitForEvent('download'), page.getByRole('button', { name: 'Movements CSV' }).click()]);
  assert.equal(readFileSync(await file.path(), 'utf8').split(asset).length - 1, 3);

  await statement.getByLabel('Month').fill('2026-03');
  await statement.getByLabel('Time zone').selectOption('America/New_York');
  const [asked] = await Promise.all([page.waitForRequest('**/admin/statement?*'), page.getByRole('button', { name: 'Show statement' }).click()]);
  assert.match(decodeURIComponent(asked.url()), /from=2026-03-01T05:00:00.000Z&to=2026-04-01T04:00:00.000Z/);
  await sees(page.locator('#lookup'), escrow.delivery);
  assert.equal(await page.getByRole('button', { name: /Correct|Unlock|Replay|Acknowledge/ }).or(page.getByRole('heading', { name: /lock(s| history)/i })).count(), 0);
  assert.deepEqual(page.problems, []);
});

test('the export takes a filter that is only typed, a reload keeps the page, and a phone shows a shared escrow', async (t) => {
  const asset = `P${hex(4)}`.toUpperCase();
  const oldest = await fund({ asset });
  for (let i = 0; i < 10; i++) await fund({ asset });
  const page = await dashboard(t, PHONE);
  const list = page.locator('#escrows');

  await list.getByLabel('Asset').fill(asset);
  const [file] = await Promise.all([page.waitForEvent('download'), page.getByRole('button', { name: 'Export CSV' }).click()]);
  assert.equal(readFileSync(await file.path(), 'utf8').trim().split('\n').length, 12);
  await page.waitForResponse(new RegExp(`escrows\\?.*${asset}`));
  await list.getByRole('button', { name: 'Older' }).click();
  await page.reload();
  await sees(list, oldest._id);

  await page.goto('about:blank');
  await page.goto(`${BASE_URL}/admin#find=${oldest._id}`);
  await page.waitForFunction(() => {
    const { top, height } = document.querySelector('#lookup dl').getBoundingClientRect();
    return height > 0 && top > 0 && top < innerHeight / 2;
  });
});
