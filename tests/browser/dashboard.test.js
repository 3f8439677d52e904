// The frame around the views, the locks and the live plots.
import assert from 'node:assert/strict';
import test, { after, beforeEach } from 'node:test';
import { Redis } from 'ioredis';
import {
  BASE_URL,
  dashboard,
  fitsThePhone,
  fund,
  hex,
  lookUp,
  newPage,
  PHONE,
  post,
  press,
  REDIS_URL,
  sees,
  signIn,
  tokenFor,
} from './support.js';

const redis = new Redis(REDIS_URL);
beforeEach(() => redis.flushall());
after(() => redis.quit());

test('it asks for a token, says why one will not do, and signs out', async (t) => {
  const page = await newPage(t);
  await page.goto(`${BASE_URL}/admin`);
  await sees(page, 'Ready to release');

  await signIn(page, 'not.a.token');
  await sees(page, 'The token is not valid.');
  await signIn(page, tokenFor('user'));
  await sees(page, 'Only an admin, finance or support may read this.');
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
  const secondsLeft = async () => parseFloat(await page.locator('#locks td').nth(2).innerText());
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

  await page.keyboard.press('Enter');
  await sees(page, 'Remove this lock?');
  for (const key of ['Tab', 'Enter']) await page.keyboard.press(key);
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

test('the browser refuses to parse text as HTML, or to fetch from another origin', async (t) => {
  const page = await dashboard(t);

  await assert.rejects(
    page.evaluate(() => {
      document.body.innerHTML = '<b>text</b>';
    }),
    /TrustedHTML/,
  );
  const refused = page.waitForEvent('console', (message) => /connect-src/.test(message.text()));
  await assert.rejects(page.evaluate((origin) => fetch(origin), process.env.CORS_ORIGIN ?? ''));
  await refused;
});

test('the plot follows releases', async (t) => {
  const page = await dashboard(t);
  await page.locator('#releases').getByText('Highest reading: 0').waitFor();

  await post('release', { escrowId: (await fund())._id, transactionHash: hex(32) });

  await page
    .locator('#releases')
    .getByText(/Highest reading: 0\.\d/)
    .waitFor();
  assert.match((await page.locator('#releases polyline').last().getAttribute('points')) ?? '', / /);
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

test('the next person sees nothing of the last, also while the service does not answer', async (t) => {
  const escrow = await fund();
  const page = await dashboard(t);
  await lookUp(page, escrow._id);
  await sees(page.locator('#lookup'), escrow.delivery);
  await page.getByRole('button', { name: 'Sign out' }).click();

  await page.route('**/api/**', () => {});
  await signIn(page, 'junk.token');
  await sees(page, 'Checking the token');
  assert.ok(!(await page.content()).includes(escrow._id) && !page.url().includes(escrow._id));
  assert.equal(await page.locator('#console').isVisible(), false);

  await page.unroute('**/api/**');
  assert.match(await page.locator('#sign-in code').innerText(), /--user YOUR_NAME/);
  await signIn(page, tokenFor('admin', 'second'));
  await sees(page, 'Signed in as second (admin)');
});

test('a stuck lock comes first and is flagged, and a lost reply is said to be one', async (t) => {
  const stuck = `C${'Z'.repeat(55)}`;
  for (let i = 0; i < 120; i++) await redis.set(`escrow:release:${hex(12)}`, 'busy', 'PX', 25_000);
  await redis.set(`escrow:release:${stuck}`, 'stuck');
  const page = await dashboard(t, PHONE);
  await sees(page, 'Stuck locks: 1');
  assert.equal(await page.locator('#locks td').first().textContent(), stuck);

  await page.route('**/admin/locks/C*', (route) => route.abort(), { times: 1 });
  await press(page, `Unlock ${stuck}`);
  await press(page, 'Remove lock');
  await sees(page.getByRole('dialog'), 'The outcome is unknown');
  await press(page, 'Remove lock');

  await sees(page, `Removed the lock on ${stuck}`);
  await fitsThePhone(page);
});

test('an outage is a gap in the plot', async (t) => {
  const page = await dashboard(t);
  await sees(page.locator('#releases'), 'Highest reading');

  await page.route('**/metrics', (route) => route.abort(), { times: 1 });

  await page.locator('#releases polyline').nth(1).waitFor({ state: 'attached' });
});

test('each of the three views has its own address, and fits a phone', async (t) => {
  const page = await dashboard(t, PHONE);

  for (const [view, heading] of Object.entries({
    Escrows: 'All escrows',
    Books: 'Closed periods',
    Attention: 'Needs attention',
  })) {
    await page.getByRole('link', { name: view, exact: true }).click();
    await page.reload();
    await page.getByRole('heading', { name: heading }).waitFor();
    assert.ok(page.url().includes(`#${view.toLowerCase()}`));
    assert.equal(await page.locator('#escrows, #periods, #attention').count(), 1);
    await fitsThePhone(page);
  }
  assert.deepEqual(page.problems, []);
});
