// What cannot be read is marked as such, and is read again unasked.
import assert from 'node:assert/strict';
import test from 'node:test';
import { dashboard, FULL_URL, fund, lookUp, sees } from './support.js';

/** @import {Page} from 'playwright-core' */

/** Such requests fail as in an outage, until the returned function is called. @param {Page} page @param {RegExp} url */
async function outage(page, url) {
  const json = { message: 'The database is unavailable', code: 'database_unavailable' };
  await page.route(url, (route) => route.fulfill({ status: 503, json }));
  return () => page.unroute(url);
}

test('a look-up and a month that met an outage are read again once it is over', async (t) => {
  const escrow = await fund();
  const page = await dashboard(t);

  let end = await outage(page, /api\/v1\/(?!admin\/status)/);
  await lookUp(page, escrow._id);
  await sees(page, 'The database is unavailable');
  await end();
  await sees(page.locator('#escrow'), escrow.contractId);

  end = await outage(page, /admin\/statement/);
  await page.getByRole('link', { name: 'Books', exact: true }).click();
  await sees(page.locator('#statement'), 'Trying again');
  await end();
  await sees(page.locator('#statement'), 'Not final');
  assert.deepEqual(page.problems, []);
});

test('in an outage, Attention dates its figures and names what it cannot check', async (t) => {
  const page = await dashboard(t, { service: FULL_URL });
  const attention = page.locator('#attention');
  await sees(attention, /^Behind the chain: [^(]+$/);
  await sees(page.locator('#webhooks'), '/hook');

  const end = await outage(page, /api\/v1\//);
  await sees(attention, /^Behind the chain: .+ \(as of .+ UTC\)$/);
  await sees(attention, /cannot be checked now: .*Overdue escrows/);
  await sees(page.locator('#webhooks'), /It was last read on .+ UTC/);

  await page.reload();
  await sees(attention, /cannot be checked now: Open discrepancies, Behind the chain/);
  await sees(page.locator('#webhooks'), 'cannot be read now');

  await end();
  await sees(attention, /^Behind the chain: [^(]+$/);
  await attention.getByRole('alert').waitFor({ state: 'detached' });
  assert.deepEqual(page.problems, []);
});
