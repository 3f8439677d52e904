// What a close says that it does. These closes follow those of books.test.js, and go from earlier months to later ones.
import assert from 'node:assert/strict';
import test from 'node:test';
import { call, dashboard, FULL_URL, fitsThePhone, fund, hex, PHONE, press, sees, tokenFor } from './support.js';

/** @import {Page} from 'playwright-core' */

const token = tokenFor('finance', 'accountant');

/** The warnings of a close's preview. @param {Page} page @param {string} month */
async function preview(page, month) {
  await press(page, `Close ${month}…`);
  await press(page, 'Preview');
  await page.locator('#preview').waitFor();
  return page.locator('#preview .callout').allTextContents();
}

test('a first close says that it takes in all earlier months', async (t) => {
  const page = await dashboard(t, { at: '#books?month=2020-06&zone=UTC', token, service: FULL_URL });
  await page.route('**/admin/periods?dryRun=true', (route) => {
    const period = { from: null, to: '2020-07-01T00:00:00Z', assets: [], unreadable: 0, openDiscrepancies: 0 };
    return route.fulfill({ json: { data: { period } } });
  });
  assert.deepEqual(await preview(page, 'June 2020'), []);
  await sees(page, 'Close June 2020 and all earlier months (UTC) for good');

  await page.route('**/escrows?to=*', (route) => route.fulfill({ json: { data: { escrows: [{}] } } }));
  await press(page, 'Back');
  await press(page, 'Preview');

  await sees(page, 'This first close also closes May 2020 and every month before it.');
});

test('Books opens in the zone of the last close, and a usual close has no warning', async (t) => {
  await call('admin/periods', { to: '2026-03-01T00:00:00+01:00', zone: 'Europe/Berlin' }, token);
  const page = await dashboard(t, { at: '#books?month=2026-03', token, timezoneId: 'Asia/Tokyo' });
  await sees(page, 'March 2026, Europe/Berlin');

  assert.deepEqual(await preview(page, 'March 2026'), []);
  await press(page, 'Close March 2026 (Europe/Berlin) for good');

  await sees(page.locator('#notice'), 'Closed March 2026 (Europe/Berlin).');
  assert.equal((await call('admin/periods', undefined, token)).data.periods[0].zone, 'Europe/Berlin');
  assert.deepEqual(page.problems, []);
});

test('a close names each open month that it takes in', async (t) => {
  const page = await dashboard(t, { ...PHONE, at: '#books?month=2026-06', token });

  assert.deepEqual(await preview(page, 'June 2026'), [
    'This also closes April 2026 and May 2026, which nobody has closed. These figures are not those of June 2026 alone.',
  ]);
  await sees(page, 'Close April 2026, May 2026 and June 2026 (Europe/Berlin) for good');
  await fitsThePhone(page);
});

test('a close in another zone says so, and names the month that it splits', async (t) => {
  const page = await dashboard(t, { at: '#books?month=2026-04&zone=UTC', token });

  assert.deepEqual(await preview(page, 'April 2026'), [
    'The last close was in Europe/Berlin, but this one is in UTC. ' +
      'The last period ended on 2026-03-31 22:00, so March 2026 (UTC) is split between two periods for good.',
  ]);
  await sees(page, 'Close the rest of March 2026 and April 2026 (UTC) for good');
});

test("a future month has not begun, and this month's chart stops at today", async (t) => {
  const asset = `B${hex(4)}`.toUpperCase();
  await fund({ asset });
  const page = await dashboard(t, { at: '#books?zone=UTC', token });

  const line = page.getByRole('region', { name: asset }).locator('polyline');
  const end = Number((await line.getAttribute('points'))?.split(' ').at(-1)?.split(',')[0]);
  const now = new Date();
  const days = new Date(now.getUTCFullYear(), now.getUTCMonth() + 1, 0).getDate();
  assert.equal(Math.ceil(end * days), now.getUTCDate());

  await press(page, 'Next month');
  await sees(page, 'This month has not begun.');
  assert.equal(await page.locator('#statement :is(.amount, button, svg)').count(), 0);
});

test('Books shows what each contract holds beside what it owes', async (t) => {
  const page = await dashboard(t, { at: '#books', token, service: FULL_URL });
  await page.locator('#contracts').waitFor();
  const balances = [{ contractId: 'CHELD', asset: 'XLM', balanceText: '90071992547.4099301', debtText: '12.5' }];

  await page.route('**/admin/status', async (route) => {
    const json = await (await route.fetch()).json();
    json.data.chain.balances = balances;
    await route.fulfill({ json });
  });

  await sees(page.locator('#contracts [data-label=Holds]'), '90,071,992,547.4099301');
  await sees(page.locator('#contracts [data-label=Owes]'), '12.5000000');
  await page.unrouteAll({ behavior: 'ignoreErrors' });
});
