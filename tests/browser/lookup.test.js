// Finding an escrow: by a name, and in the list.
import assert from 'node:assert/strict';
import test from 'node:test';
import { ObjectId } from 'mongodb';
import { database } from './database.js';
import {
  alignsAmounts,
  dashboard,
  downloaded,
  fitsThePhone,
  fund,
  hex,
  holdUp,
  lookUp,
  PHONE,
  post,
  press,
  sees,
} from './support.js';

const stored = database(process.env.MONGODB_URI).collection('escrows');

/** Escrows in an asset of their own, oldest first. @param {number} count */
async function several(count) {
  const asset = `A${hex(4)}`.toUpperCase();
  const escrows = [];
  for (let i = 0; i < count; i++) escrows.push(await fund({ asset, amount: ['1250', '0.125', '7.5'][i % 3] }));
  return { asset, escrows };
}

test('a look-up shows the exact amount, the delivery and the trail, and stored text stays text', async (t) => {
  const markup = '<img/src=x/onerror=alert(1)>';
  const createDelivery = { userId: 'the-customer', driverId: 'the-driver' };
  const escrow = await fund({ amount: '922337203685.4775807', contractId: `C${markup}`, createDelivery });
  await post('release', { escrowId: escrow._id, transactionHash: markup });
  const page = await dashboard(t, PHONE);

  await lookUp(page, hex(12));
  await sees(page, 'Nothing is on record under this name.');
  for (const name of [escrow._id, escrow.delivery, ` ${escrow.contractId} `]) {
    await lookUp(page, name);
    await sees(page.locator('#escrow'), '922,337,203,685.4775807 XLM');
  }

  for (const text of ['completed', 'the-customer', 'the-driver', 'Expires', 'does not follow the chain'])
    await sees(page.locator('#escrow'), text);
  await sees(page.locator('#trail'), markup);
  assert.match((await page.locator('#trail td:nth-child(2)').allTextContents()).join(), /^Release.*,Fund/);
  assert.equal(await page.locator('main img').count(), 0);
  await fitsThePhone(page);
  assert.deepEqual(page.problems, []);
});

test('a hash or a shared contract leads to an escrow, which updates and survives a reload and Back', async (t) => {
  const [contractId, transactionHash] = [`C${hex(8)}`, hex(32)];
  const [first, second] = [await fund({ contractId, transactionHash, fundedBy: 'GPAYER' }), await fund({ contractId })];
  // An address from before there were views.
  const page = await dashboard(t, { at: `#find=${transactionHash}` });
  const lookup = page.locator('#lookup');

  await sees(lookup, 'GPAYER');
  await post('resolve', { escrowId: first._id, transactionHash: hex(32), payerAmount: 600 });
  const { requestId } = await post('release', { escrowId: first._id, transactionHash: hex(32) });
  for (const text of ['To the payee400 XLM', 'cannot be released from status: resolved', requestId])
    await sees(lookup, text);

  await lookUp(page, contractId);
  await lookup.getByRole('link', { name: second._id }).click();
  await page.reload();
  await sees(lookup, second.delivery);
  await page.goBack();
  await sees(lookup, 'Several escrows match');
  assert.deepEqual(page.problems, []);
});

test("a refused attempt's hash, request id and contract id each lead to it", async (t) => {
  const [escrow, transactionHash, contract] = [await fund(), hex(32), `C${hex(8)}`];
  const { requestId } = await post('release', { escrowId: escrow._id, transactionHash, amount: 1 });
  await post('release', { escrowId: contract, transactionHash: hex(32) });
  const page = await dashboard(t);

  await lookUp(page, contract);
  for (const text of ['these attempts are on record', 'escrow not found']) await sees(page.locator('#lookup'), text);
  for (const name of [transactionHash, requestId]) {
    await lookUp(page, name);
    await sees(page.locator('#escrow'), escrow.delivery);
  }
});

test('the delivery id of a refused funding leads to the attempt', async (t) => {
  const deliveryId = hex(12);
  const { requestId } = await post('fund', {
    deliveryId,
    contractId: 'C1',
    transactionHash: hex(32),
    amount: 5,
    asset: 'XLM',
  });

  const page = await dashboard(t, { at: `#escrows?find=${deliveryId}` });

  for (const text of ['delivery not found', requestId]) await sees(page.locator('#attempts'), text);
});

test('a hash that was tried on two escrows leads to both', async (t) => {
  const [paid, refused, transactionHash] = [await fund(), await fund(), hex(32)];
  for (const { _id } of [paid, refused]) await post('release', { escrowId: _id, transactionHash });

  const page = await dashboard(t, { at: `#escrows?find=${transactionHash}` });

  for (const { _id } of [paid, refused]) await sees(page.locator('#matches'), _id);
  await sees(page.locator('#attempts tr', { hasText: refused._id }), 'hash reused');
});

test("a release that is refused for a bad field is in its escrow's trail", async (t) => {
  const escrow = await fund();
  const { requestId } = await post('release', { escrowId: escrow._id, transactionHash: hex(32), ledger: -1 });

  const page = await dashboard(t, { at: `#escrows?find=${escrow._id}` });

  await sees(page.locator('#trail tr', { hasText: requestId }), 'invalid request');
});

test('an escrow that cannot be read still shows its attempts, by either id', async (t) => {
  const { _id, delivery } = await fund();
  const transactionHash = hex(32);
  await post('release', { escrowId: _id, transactionHash, amount: 1 });
  await stored.updateOne({ _id: new ObjectId(_id) }, { $set: { amount: 'a lot' } });
  const page = await dashboard(t);

  for (const name of [_id, delivery]) {
    await lookUp(page, name);
    for (const text of ['it cannot be read', transactionHash]) await sees(page.locator('#lookup'), text);
    assert.doesNotMatch(await page.locator('#lookup').innerText(), /No attempt/);
  }
  await stored.deleteOne({ _id: new ObjectId(_id) });
});

test('a hash of 24 hex digits is found', async (t) => {
  const transactionHash = hex(12);
  const escrow = await fund({ transactionHash });

  const page = await dashboard(t, { at: `#escrows?find=${transactionHash}` });

  await sees(page.locator('#escrow'), escrow._id);
});

test('the export takes a filter that is only typed, amounts line up, and a reload keeps the page', async (t) => {
  const { asset, escrows } = await several(11);
  const page = await dashboard(t, { at: '#escrows' });

  await page.getByLabel('Asset').fill(asset);
  assert.equal((await downloaded(page, 'Export this list')).text.trim().split('\n').length, 12);
  await sees(page, `1,250.000 ${asset}`);
  await alignsAmounts(page.locator('#escrows'));
  await press(page, 'Older');
  await page.reload();

  await sees(page, escrows[0]._id);
  assert.equal(await page.getByLabel('Asset', { exact: true }).inputValue(), asset);
  assert.deepEqual(page.problems, []);
});

test("a wrong filter is explained in the form's words, until it is put right", async (t) => {
  const page = await dashboard(t, { at: '#escrows' });
  await page.getByLabel('Created from').fill('2026-02-01');
  await page.getByLabel('Created before').fill('2026-01-01');

  await press(page, 'Filter');
  await sees(page, '“Created from” must not be later than “Created before”.');
  await page.getByLabel('Created before').fill('2026-03-01');

  await page.getByRole('alert').waitFor({ state: 'detached' });
});

test('a double click on Older turns one page, and Newer turns it back', async (t) => {
  const { asset, escrows } = await several(21);
  const page = await dashboard(t, { at: `#escrows?asset=${asset}` });
  await sees(page, escrows[20]._id);
  const release = await holdUp(page, /escrows\?.*cursor=/);

  await page.getByRole('button', { name: 'Older' }).dblclick();
  release();
  await sees(page, escrows[10]._id);
  await press(page, 'Newer');

  await sees(page, escrows[20]._id);
  assert.equal(await page.getByRole('button', { name: 'Newer' }).isDisabled(), true);
});

test('on a phone, Older brings the first of the new rows into view', async (t) => {
  const escrow = await fund();
  for (let i = 0; i < 55; i++)
    await post('resolve', { escrowId: escrow._id, transactionHash: hex(32), payerAmount: 5 });
  const page = await dashboard(t, { ...PHONE, at: `#escrows?find=${escrow._id}` });

  await press(page.locator('#trail'), 'Older');
  await sees(page.locator('#trail [aria-busy=false]'), 'Page 2');

  const top = (await page.locator('#trail tbody tr').first().boundingBox())?.y ?? -1;
  assert.ok(top >= 0 && top < PHONE.viewport.height / 2, `it is at ${top}`);
});
