// A correction says all that it does, in the reader's words and on any screen.
import assert from 'node:assert/strict';
import test from 'node:test';
import { ObjectId } from 'mongodb';
import { CHECKOUT_SERVICE_URL, payUnprepared } from './checkout-support.js';
import { database } from './database.js';
import { call, dashboard, FULL_URL, fund, hex, PHONE, post, press, sees, tokenFor } from './support.js';

const escrows = database(process.env.CHECKOUT_MONGODB_URI).collection('escrows');
const discrepancies = database(process.env.FULL_MONGODB_URI).collection('escrow_discrepancies');
const colleague = tokenFor('admin', 'colleague');

/** @param {{_id: string}} escrow */
const stored = async ({ _id }) => (await call(`escrow/${_id}`, undefined, colleague)).data.escrow;

/** @param {{_id: string}} escrow @param {string} reason @param {object} fields */
async function correct(escrow, reason, fields) {
  const { updatedAt } = await stored(escrow);
  const reply = await post('correct', { escrowId: escrow._id, updatedAt, reason, ...fields }, colleague);
  assert.equal(reply.status, 'success');
}

/** @param {import('node:test').TestContext} t @param {{_id: string}} escrow @param {object} [options] */
async function opened(t, escrow, options) {
  const page = await dashboard(t, { ...options, at: `#escrows?find=${escrow._id}` });
  const form = page.getByRole('dialog');

  await press(page, 'Correct this escrow');
  await sees(form, 'On record');
  return { page, form };
}

test('effects: on a phone the fields are in view, Escape keeps them, and a conflict names the delivery', async (t) => {
  const escrow = await fund();
  const { page, form } = await opened(t, escrow, PHONE);
  await sees(form, 'Proof of delivery');

  const amount = await form.getByLabel('Amount', { exact: true }).boundingBox();
  const footer = await form.locator('footer').boundingBox();
  assert.ok(amount && footer && amount.y > 0 && amount.y + amount.height < footer.y, 'it is out of view');

  await form.getByLabel('Reason').fill('Too much');
  await form.getByLabel('Amount', { exact: true }).fill('900');
  for (const key of ['Escape', 'Escape', 'Escape']) await page.keyboard.press(key);
  await sees(form, 'To discard what you typed, press Cancel.');
  assert.equal(await form.getByLabel('Reason').inputValue(), 'Too much');

  await correct(escrow, 'It has left', { deliveryStatus: 'in_progress' });
  await press(form, 'Preview');
  await sees(page.locator('#meanwhile'), "Delivery's status: funded → in progress");
  assert.deepEqual(page.problems, []);
});

test('effects: earlier corrections keep their asset, and an undo names what it undoes', async (t) => {
  const escrow = await fund();
  await correct(escrow, 'Wrong amount', { amount: 5 });
  await correct(escrow, 'Wrong asset', { asset: 'USDC' });
  const { page, form } = await opened(t, escrow);
  await sees(page.locator('#escrow'), '1,000 XLM → 5 XLM');

  await form.getByRole('checkbox').check();
  await form.getByLabel('Reason').fill('It was right');
  await press(form, 'Preview');
  await sees(form.getByRole('region', { name: 'It undoes this correction' }), 'by colleague: Wrong asset');
  await press(form, 'Store correction');

  await sees(page.locator('#escrow'), 'It undoes the correction of');
});

test('effects: undoing a funding warns of a delivery that stays completed', async (t) => {
  const escrow = await fund();
  await correct(escrow, 'It arrived', { deliveryStatus: 'completed' });
  const { form } = await opened(t, escrow);

  await form.getByLabel('Reason').fill('Another delivery was paid for');
  await form.getByLabel('State').selectOption('pending');
  await press(form, 'Preview');
  await sees(form, 'The delivery stays completed, although its escrow will be pending.');

  await press(form, 'Back');
  await form.getByLabel("Delivery's status").selectOption('pending');
  await press(form, 'Preview');
  await sees(form, 'completed → pending');
  assert.equal(await form.getByText('The delivery stays').count(), 0);
});

test('effects: an admin extends an expiry in UTC, and the focus is never lost', async (t) => {
  const escrow = await fund();
  const page = await dashboard(t, { at: `#escrows?find=${escrow._id}`, timezoneId: 'Asia/Tokyo' });
  const year = new Date().getUTCFullYear() + 1;
  await page.locator('#console:focus').waitFor();

  await press(page, 'Extend its expiry');
  await sees(page.getByRole('dialog'), 'On record');
  await page.getByLabel('New expiry (UTC)').fill(`${year}-03-04T05:06`);
  await page.getByLabel('Reason').fill('The ferry is late');
  await press(page, 'Preview');
  await sees(page, `→ ${year}-03-04 05:06:00 UTC`);
  await press(page, 'Store correction');

  await page.locator('#escrow-title:focus').waitFor();
  assert.equal((await stored(escrow)).expiresAt, `${year}-03-04T05:06:00.000Z`);
});

test('effects: a refusal names no setting, and blames no transaction when none was entered', async (t) => {
  const _id = new ObjectId();
  await escrows.insertOne({ _id, delivery: new ObjectId(), lockStatus: 'pending', amount: 4, transactions: [] });
  t.after(() => escrows.deleteOne({ _id }));
  const { form } = await opened(t, { _id: String(_id) }, { service: CHECKOUT_SERVICE_URL });

  await form.getByLabel('Reason').fill('Adopt it');
  await press(form, 'Preview');

  await sees(form, /^Your correction cannot be accepted: .* the contracts that this service follows\.$/);
});

test('effects: Record says that a settlement will follow', async (t) => {
  const { deliveryId, onChainId } = await payUnprepared();
  const page = await dashboard(t, { service: CHECKOUT_SERVICE_URL });
  await page.route('**/admin/contracts/*/escrows/*', async (route) => {
    const json = await (await route.fetch()).json();
    json.data.record.status = 'Released';
    await route.fulfill({ json });
  });

  await press(page.locator('#discrepancies tr', { hasText: `Number ${onChainId} ` }), 'Record');
  await page.getByLabel('For the delivery with id').fill(deliveryId);
  await press(page, 'Preview');
  await sees(page, 'already released on the chain. That settlement will follow');
  await press(page, 'Record funding');

  await sees(page, 'Recorded 100 USDC');
});

test("effects: a person's note is quoted as it was written", async (t) => {
  const _id = new ObjectId();
  const detail = `Gap ${hex(4)}`;
  const note = 'the escrowId is in_progress, see STELLAR_ASSETS';
  const subject = { kind: 'history_gap', detail };
  await discrepancies.insertOne({ _id, order: _id, at: new Date(), status: 'open', subject });
  t.after(() => discrepancies.deleteOne({ _id }));
  const page = await dashboard(t, { service: FULL_URL });

  await press(page.locator('#discrepancies tr', { hasText: detail }), 'Acknowledge');
  const { entries } = (await call('admin/discrepancies', undefined, colleague, FULL_URL)).data;
  const { id } = entries.find((/** @type {{detail: string}} */ entry) => entry.detail === detail);
  await call(`admin/discrepancies/${id}/acknowledge`, { note }, colleague, FULL_URL);
  await page.getByLabel('What was done about it').fill('I looked too');
  await press(page, 'Close it');

  await sees(page.getByRole('dialog'), `who noted: ${note}.`);
});

test('effects: a long note leaves the Download button on its card', async (t) => {
  const page = await dashboard(t);
  const at = '2020-01-01T00:00:00.000Z';
  const period = { id: hex(12), to: at, closedAt: at, closedBy: 'finance', note: hex(1000), checksum: hex(32) };
  const data = { periods: [{ ...period, assets: [], unreadable: 0, openDiscrepancies: 0 }], nextCursor: null };
  await page.route(/admin\/periods\?/, (route) => route.fulfill({ json: { status: 'success', data } }));
  await page.getByRole('link', { name: 'Books', exact: true }).click();

  for (const width of [1280, 760, 360]) {
    await page.setViewportSize({ width, height: 740 });
    const button = await page.locator('#periods').getByRole('button', { name: 'Download' }).boundingBox();
    const card = await page.locator('#periods').boundingBox();
    assert.ok(button && card && button.x + button.width < card.x + card.width, `it is off the card at ${width}`);
  }
});
