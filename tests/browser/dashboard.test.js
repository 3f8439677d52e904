import assert from 'node:assert/strict';
import test, { after, beforeEach } from 'node:test';
import Redis from 'ioredis';
import { BASE_URL, dashboard, fund, hex, newPage, post, sees, signIn, tokenFor } from './support.js';

const redis = new Redis(process.env.REDIS_URL);
beforeEach(() => redis.flushall());
after(() => redis.quit());

test('it asks for a token, says why one will not do, and signs out', async (t) => {
  const page = await newPage(t);
  await page.goto(`${BASE_URL}/admin`);
  await sees(page, 'Ready to release');

  await signIn(page, 'not.a.token');
  await sees(page, 'The token is not valid.');
  await signIn(page, tokenFor('user'));
  await sees(page, 'Only an admin or finance may read this.');
  await signIn(page, tokenFor('admin'));
  await sees(page, 'No locks are held.');
  await page.reload();
  await page.getByRole('button', { name: 'Sign out' }).click();

  assert.equal(await page.getByRole('heading', { name: 'Active locks' }).isVisible(), false);
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  assert.deepEqual(page.problems, []);
});

test('a lock counts down, and is removed from the keyboard only after asking', async (t) => {
  const key = `escrow:release:${hex(12)}`;
  await redis.set(key, 'stuck', 'PX', 100_000);
  const page = await dashboard(t);
  const secondsLeft = async () => parseFloat(await page.locator('#locks td').nth(2).textContent());
  const unlock = page.getByRole('button', { name: /^Unlock/ });
  await unlock.focus();
  const before = await secondsLeft();
  await page.waitForResponse('**/admin/locks');
  await page.waitForResponse('**/admin/locks');
  assert.ok((await secondsLeft()) < before);

  // The focus has survived the refreshes, and the dialog opens on Cancel.
  await page.keyboard.press('Enter');
  await sees(page, 'Remove this lock?');
  await page.keyboard.press('Enter');
  await page.getByRole('dialog').waitFor({ state: 'hidden' });
  assert.equal(await redis.get(key), 'stuck');

  for (const press of ['Enter', 'Tab', 'Enter']) await page.keyboard.press(press);
  await sees(page, 'No locks are held.');
  await sees(page, 'Removed by force');
  assert.equal(await redis.get(key), null);
});

test('a lock that changes hands while the question is open is left alone', async (t) => {
  const key = `escrow:release:${hex(12)}`;
  await redis.set(key, 'first');
  const page = await dashboard(t);

  await page.getByRole('button', { name: /^Unlock/ }).click();
  await redis.set(key, 'second');
  await page.getByRole('button', { name: 'Remove lock' }).click();

  await sees(page, 'The lock has another holder now');
  assert.equal(await redis.get(key), 'second');
});

test('a look-up shows the exact amount and the trail, and stored text stays text', async (t) => {
  const markup = '<img/src=x/onerror=alert(1)>';
  const escrow = await fund({ amount: '922337203685.4775807', contractId: `C${markup}` });
  await post('release', { escrowId: escrow._id, transactionHash: markup });
  await redis.set(`escrow:release:${markup}`, markup);
  const page = await dashboard(t, { viewport: { width: 360, height: 740 } });
  const lookUp = async (name) => {
    await page.getByLabel('Escrow, delivery or contract id').fill(name);
    await page.keyboard.press('Enter');
  };

  for (const name of [escrow._id, escrow.delivery, ` ${escrow.contractId} `]) {
    await lookUp(hex(12));
    await sees(page, 'Escrow not found.');
    await lookUp(name);
    await sees(page.locator('#lookup'), '922337203685.4775807 XLM');
  }

  await sees(page, 'Audit trail');
  assert.deepEqual(await page.locator('#lookup td:nth-child(2)').allTextContents(), ['release', 'fund']);
  assert.equal(await page.locator('main img').count(), 0);
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), 'it scrolls sideways on a phone');
  assert.deepEqual(page.problems, []);
});

test('the browser refuses to parse text as HTML, or to fetch from another origin', async (t) => {
  const page = await dashboard(t);

  await assert.rejects(page.evaluate(() => { document.body.innerHTML = '<b>text</b>'; }), /TrustedHTML/);
  const refused = page.waitForEvent('console', (message) => /connect-src/.test(message.text()));
  await assert.rejects(page.evaluate((origin) => fetch(origin), process.env.CORS_ORIGIN));
  await refused;
});

test('the plot follows releases', async (t) => {
  const page = await dashboard(t);
  await page.locator('#releases').getByText('Peak 0').waitFor();

  await post('release', { escrowId: (await fund())._id, transactionHash: hex(32) });

  await page.locator('#releases').getByText(/Peak 0\.\d/).waitFor();
  assert.ok((await page.locator('#releases polyline').getAttribute('points')).split(' ').length > 1);
});

test('it says what is down, and recovers', async (t) => {
  const page = await dashboard(t);

  await redis.config('SET', 'maxmemory', '1');
  await sees(page, 'Releasing without a lock');
  await sees(page, 'The locks cannot be listed');
  await redis.config('SET', 'maxmemory', '0');
  await page.context().setOffline(true);
  await page.getByRole('status').getByText('The service cannot be reached').waitFor();
  await page.context().setOffline(false);

  await sees(page, 'Ready to release');
  await sees(page, 'No locks are held.');
  assert.deepEqual(page.problems, []);
});

test('the theme follows the system until it is chosen', async (t) => {
  const page = await dashboard(t, { colorScheme: 'dark' });
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  assert.equal(await background(), 'rgb(16, 19, 24)');

  await page.getByRole('button', { name: 'Light theme' }).click();
  await page.reload();

  assert.equal(await background(), 'rgb(244, 245, 248)');
});
