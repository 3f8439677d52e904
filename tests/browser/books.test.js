// A month's figures, and closing it. Nothing reopens a period, so the closes go from earlier months to later ones.
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import test from 'node:test';
import { Decimal128, ObjectId } from 'mongodb';
import { database } from './database.js';
import {
  alignsAmounts,
  call,
  dashboard,
  downloaded,
  fitsThePhone,
  fund,
  hex,
  holdUp,
  PHONE,
  post,
  press,
  sees,
  tokenFor,
} from './support.js';

const escrows = database(process.env.MONGODB_URI).collection('escrows');
const token = tokenFor('finance', 'accountant');
const newAsset = () => `B${hex(4)}`.toUpperCase();

/** An escrow that the backend funded at that time. @param {string} time @param {string} amount @param {string} asset */
async function fundedAt(time, amount, asset, more = {}) {
  const [_id, at] = [new ObjectId(), new Date(time)];
  const times = { lockedAt: at, createdAt: at, updatedAt: at };
  await escrows.insertOne({
    _id,
    delivery: new ObjectId(),
    lockStatus: 'locked',
    amount: Decimal128.fromString(amount),
    asset,
    transactions: [],
    ...times,
    ...more,
  });
  return String(_id);
}

/** @param {import('playwright-core').Page} page @param {string} name */
const sheet = (page, name) => page.locator('#statement').getByRole('region', { name });

test("the month starts in the browser's zone, is not final, and has the figures of its file", async (t) => {
  const [asset, driverId] = [newAsset(), `0${hex(4)}`];
  const escrow = await fund({ asset, amount: '30.5', createDelivery: { driverId } });
  await fund({ asset, amount: 1200 });
  await post('release', { escrowId: escrow._id, transactionHash: hex(32) });

  const page = await dashboard(t, { ...PHONE, at: '#books', token, timezoneId: 'Asia/Tokyo' });

  await sees(page, 'Not final');
  const figures = ['0.00', '1,230.50', '30.50', '0.00', '0.00', '0.00', '1,200.00'];
  assert.deepEqual(
    await sheet(page, asset).locator('dd').allTextContents(),
    figures.map((it) => `${it} ${asset}`),
  );
  await alignsAmounts(sheet(page, asset));
  await sees(page.locator('#drivers tr', { hasText: driverId }), /^30\.50*$/);
  const file = await downloaded(page, 'Download movements');
  assert.equal(file.text.split(asset).length - 1, 3);
  assert.match(file.name, /^movements-\d{4}-\d\d-Asia-Tokyo-not-final\.csv$/);
  assert.match(page.url(), /month=\d{4}-\d\d&zone=Asia%2FTokyo/);
  assert.equal(
    await page
      .getByRole('button', { name: /^Close/ })
      .or(page.getByText('Totals'))
      .count(),
    0,
  );
  await fitsThePhone(page);
  assert.deepEqual(page.problems, []);
});

test("the address keeps the month and the zone, and one month's figures never stand under another's name", async (t) => {
  const asset = newAsset();
  // This is still March in New York, whose clocks went forward in that month.
  await fundedAt('2024-04-01T03:30:00Z', '11', asset);
  await fundedAt('2024-04-01T04:30:00Z', '22', asset);
  const page = await dashboard(t, { at: '#books?month=2024-04&zone=UTC', token, timezoneId: 'Asia/Tokyo' });
  await sees(sheet(page, asset), 'Funded33.00');
  await page.getByLabel('Time zone').selectOption('America/New_York');
  await sees(sheet(page, asset), 'Funded22.00');
  const release = await holdUp(page, '**/admin/statement?*');

  await page.getByLabel('Month', { exact: true }).selectOption('March');
  await sees(page, 'March 2024, America/New_York');
  assert.equal(await page.locator('#statement :is(.amount, button)').count(), 0);
  release();
  await sees(sheet(page, asset), 'Funded11.00');
  await page.reload();

  await sees(sheet(page, asset), 'Funded11.00');
  assert.equal((await downloaded(page, 'Download movements')).name, 'movements-2024-03-America-New_York-not-final.csv');
});

test('a view adds its month up once, and saves only a file that has the figures on screen', async (t) => {
  const asset = newAsset();
  await fundedAt('2024-08-10T12:00:00Z', '10', asset);
  const page = await dashboard(t, { at: '#books?month=2024-07&zone=UTC', token });
  await sees(page, 'This month has none.');
  const seen = { statements: 0, downloads: 0 };
  page.on('request', (request) => {
    if (request.url().includes('/admin/statement')) seen.statements++;
  });
  page.on('download', () => seen.downloads++);

  await press(page, 'Next month');
  await sees(sheet(page, asset), 'Funded10.00');
  await sees(page, 'This month has none.');
  await sees(page.locator('#drivers'), asset);
  assert.equal(seen.statements, 1);

  // What moves after the last row on screen is left out of the file.
  const later = await fundedAt('2024-08-20T12:00:00Z', '200', asset);
  const first = await downloaded(page, 'Download movements');
  assert.equal(first.text.split(asset).length - 1, 1);
  assert.ok(!first.text.includes(later));

  await fundedAt('2024-08-05T12:00:00Z', '3', asset);
  await press(page, 'Download movements');
  await sees(page.locator('#notice'), 'The books have changed');
  await sees(sheet(page, asset), 'Funded213.00');
  assert.deepEqual(seen, { statements: 2, downloads: 1 });

  const second = await downloaded(page, 'Download movements');
  assert.equal(second.text.split(asset).length - 1, 3);
  assert.deepEqual(page.problems, []);
});

test('two assets with one code have different titles, and no chart claims a peak', async (t) => {
  const asset = newAsset();
  for (const letter of 'AB')
    await fundedAt('2024-06-10T12:00:00Z', '5', asset, { assetIssuer: `G${letter.repeat(55)}` });

  const page = await dashboard(t, { at: '#books?month=2024-06&zone=UTC', token });

  for (const issuer of ['GAAAA…AAAAA', 'GBBBB…BBBBB'])
    await sheet(page, `${asset} from ${issuer}`).getByRole('img').waitFor();
  assert.doesNotMatch(await page.locator('#statement').innerText(), /peak/i);
});

test('further drivers are added to those that are shown', async (t) => {
  const asset = newAsset();
  for (let i = 0; i < 26; i++) await fund({ asset, createDelivery: { driverId: `driver-${i}` } });
  const page = await dashboard(t, { at: '#books', token });
  const rows = page.locator('#drivers tr', { hasText: asset });

  await press(page, 'More drivers');
  await rows.nth(25).waitFor();

  assert.equal(new Set(await rows.allTextContents()).size, 26);
});

test('a month or a zone that does not exist is said to be so', async (t) => {
  const page = await dashboard(t, { at: '#books?month=2024-06&zone=Nowhere', token });

  await sees(page, 'does not exist');
  await page.getByLabel('Time zone').selectOption('UTC');

  await sees(page, 'June 2024, UTC');
  assert.deepEqual(page.problems, []);
});

test('finance previews and closes a month, its file stays the same, and later news is marked', async (t) => {
  const asset = newAsset();
  await call('admin/periods', { to: '2025-11-01T00:00:00+01:00' }, token);
  const wrong = await fundedAt('2025-11-10T12:00:00Z', '50', asset);
  const unreadable = await fundedAt('2025-11-11T12:00:00Z', '1', asset, { amount: 'a lot' });
  t.after(() => escrows.deleteOne({ _id: new ObjectId(unreadable) }));
  const page = await dashboard(t, { at: '#books?month=2025-11', token, timezoneId: 'Europe/Berlin' });
  const form = page.getByRole('dialog');

  await sees(page, 'Not final');
  await press(page, 'Close November 2025…');
  await form.getByLabel('Note').fill('Agreed with the bank');
  await press(form, 'Preview');
  for (const text of [
    '2025-11-01 00:00 to 2025-12-01 00:00',
    'Open discrepancies0',
    'Unreadable escrows1',
    unreadable,
    `Funded50.00 ${asset}`,
  ]) {
    await sees(form, text);
  }
  await press(form, 'Close November 2025 (Europe/Berlin) for good');
  await sees(page.locator('#statement'), /Closed by accountant .*Agreed with the bank/);
  const file = await downloaded(page, 'Download movements');
  assert.equal(file.name, 'movements-2025-11-Europe-Berlin.csv');
  await sees(page.locator('#periods'), createHash('sha256').update(file.text).digest('hex'));

  const late = await fundedAt('2025-11-20T12:00:00Z', '7', asset);
  const correction = { escrowId: wrong, updatedAt: '2025-11-10T12:00:00Z', reason: 'Mistyped', amount: 5 };
  assert.equal((await post('correct', correction, tokenFor('admin'))).status, 'success');
  await page.reload();
  assert.deepEqual(await downloaded(page, 'Download movements'), file);
  await press(page, 'Next month');
  await sees(page.locator('#exceptions tr', { hasText: late }), 'It happened on 2025-11-20 13:00');
  await page.getByRole('link', { name: 'Books', exact: true }).click();
  await sees(page.locator('#exceptions tr', { hasText: wrong }).filter({ hasText: '−50.00' }), 'Reversal');
  assert.deepEqual(page.problems, []);
});

test('an overview says what the statement by driver and the exceptions say, in closed and open time', async () => {
  for (const month of ['from=2025-11-01&to=2025-12-01', 'from=2025-12-01&to=2026-01-01', 'from=2026-01-01']) {
    const ask = async (/** @type {string} */ path) => (await call(`admin/${path}&${month}`, undefined, token)).data;

    const { overview, ...statement } = await ask('statement?overview=true');

    assert.deepEqual(statement, await ask('statement?groupBy=driver&limit=500'));
    assert.deepEqual({ count: overview.exceptionCount, rows: overview.exceptions }, await ask('statement/exceptions?'));
  }
  for (const path of ['statement?overview=true&asset=XLM', 'movements.csv?digest=none']) {
    assert.match((await call(`admin/${path}`, undefined, token)).message, /^(overview goes only|digest must be)/);
  }
});

test('a close says when it takes in earlier months, and when somebody else has made it', async (t) => {
  const page = await dashboard(t, { at: '#books?month=2026-01&zone=UTC', token });
  await press(page, 'Close January 2026…');
  await press(page, 'Preview');
  await sees(page, 'not those of January 2026 alone');

  await call('admin/periods', { to: '2026-02-01', zone: 'UTC' }, tokenFor('finance', 'colleague'));
  await press(page, 'Close the rest of November 2025, December 2025 and January 2026 (UTC) for good');

  await sees(page.locator('#notice'), 'January 2026 was closed already, by colleague');
});
