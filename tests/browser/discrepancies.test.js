// Discrepancies and webhooks, mostly on the instance whose optional parts are all in trouble.
import assert from 'node:assert/strict';
import test from 'node:test';
import { ObjectId } from 'mongodb';
import { CHECKOUT_SERVICE_URL, payUnprepared } from './checkout-support.js';
import { database } from './database.js';
import { BASE_URL, call, dashboard, FULL_URL, fund, hex, press, sees, tokenFor } from './support.js';

const discrepancies = database(process.env.FULL_MONGODB_URI).collection('escrow_discrepancies');
const deliveries = database(process.env.MONGODB_URI).collection('deliveries');
const proved = database(process.env.CHECKOUT_MONGODB_URI);
const admin = tokenFor('admin');

/** As the follower would. @param {import('node:test').TestContext} t @param {object} subject */
async function raise(t, subject) {
  const _id = new ObjectId();
  await discrepancies.insertOne({ _id, order: _id, at: new Date(), status: 'open', subject });
  t.after(() => discrepancies.deleteOne({ _id }));
}

/** That instance's node can prove nothing, so escrows and deliveries are those of the one that needs no proof.
 * @param {import('node:test').TestContext} t */
async function withoutProof(t) {
  const page = await dashboard(t, { service: FULL_URL });
  await page.route(/v1\/(escrow|admin\/deliveries)\//, async (route) => {
    const reply = route.fetch({ url: route.request().url().replace(FULL_URL, BASE_URL) });
    // The page may close during a refresh.
    await reply.then((response) => route.fulfill({ response })).catch(() => {});
  });
  return page;
}

test('trouble is flagged, and a closed discrepancy says who closed it and why', async (t) => {
  const page = await dashboard(t, { service: FULL_URL });
  for (const text of ['Open discrepancies: 1', 'Behind the chain', 'Unsent events: 1', 'Overdue escrows: 1'])
    await sees(page, text);
  const second = await dashboard(t, { service: FULL_URL, token: tokenFor('admin', 'second') });
  for (const operator of [page, second]) {
    await press(operator, 'Acknowledge');
    await operator.getByLabel('What was done about it').fill(operator === page ? 'Nothing was missed' : 'I looked too');
  }

  await page.keyboard.press('Enter');
  await sees(page, 'No discrepancy is open.');
  await second.keyboard.press('Enter');
  await sees(second, 'already closed by operator, who noted: Nothing was missed. Your note was not stored');
  assert.equal(await second.getByLabel('What was done about it').inputValue(), 'I looked too');

  await page.getByRole('link', { name: 'Closed' }).click();
  await page.reload();
  await sees(page, /Acknowledged by operator at .*: Nothing was missed/);
  assert.deepEqual(page.problems, []);
});

test('Replay offers the oldest unsent time', async (t) => {
  const [{ oldestUnsentAt }] = (await call('admin/webhooks', undefined, admin, FULL_URL)).data.receivers;
  const page = await dashboard(t, { service: FULL_URL, timezoneId: 'Asia/Tokyo' });

  await page.getByRole('button', { name: /^Replay/ }).click();
  const [sent] = await Promise.all([page.waitForRequest('**/webhooks/replay'), press(page, 'Send again')]);

  assert.equal(sent.postDataJSON().since, oldestUnsentAt.replace(/\.\d+/, '.000'));
  await sees(page, 'has started.');
});

test('clearing the last page leads back to the discrepancies that are still open', async (t) => {
  for (let i = 0; i < 11; i++) await raise(t, { kind: 'history_gap', detail: `Gap ${i}.` });
  const page = await dashboard(t, { service: FULL_URL });
  const list = page.locator('#discrepancies');
  await press(list, 'Older');
  await sees(list, 'Gap 0.');

  await press(list, 'Acknowledge');
  await page.getByLabel('What was done about it').fill('Checked');
  await press(page, 'Close it');

  await sees(list, 'Gap 10.');
  assert.equal(await list.locator('tbody tr').count(), 10);
});

test('a surplus names its contract, and acknowledging it says when it returns', async (t) => {
  const contractId = `C${hex(8)}`;
  const detail = 'No unsettled escrow explains the held number 7 (1250.5)';
  await raise(t, { kind: 'contract_surplus', detail, contractId, amount: '1250.5', asset: { code: 'XLM' } });
  const page = await dashboard(t, { service: FULL_URL });
  const row = page.locator('#discrepancies tr', { hasText: contractId });
  const form = page.getByRole('dialog');

  await sees(row, 'A contract holds more than the books explain: 1,250.5 XLM');
  await press(row, 'Acknowledge');
  await sees(form, 'It opens again only if the surplus grows beyond 1,250.5 XLM.');
  await form.getByLabel('What was done about it').fill('Sent by mistake');
  await press(form, 'Close it');

  await page.getByRole('link', { name: 'Closed' }).click();
  await sees(row, 'It opens again if the surplus grows beyond this amount.');
  assert.deepEqual(page.problems, []);
});

test('an acknowledged funding can still be recorded, after a preview that shows what is odd about it', async (t) => {
  const service = CHECKOUT_SERVICE_URL;
  // A customer pays 100 on the chain and tells nobody, for a delivery that is cancelled and was to cost 40.
  const { deliveryId, onChainId } = await payUnprepared();
  const [_id, delivery] = [new ObjectId(), new ObjectId(deliveryId)];
  await proved
    .collection('escrows')
    .insertOne({ _id, delivery, lockStatus: 'pending', amount: 40, asset: 'USDC', transactions: [] });
  await proved.collection('deliveries').updateOne({ _id: delivery }, { $set: { status: 'cancelled' } });
  const page = await dashboard(t, { service });
  const [form, row] = [
    page.getByRole('dialog'),
    page.locator('#discrepancies tr', { hasText: `Number ${onChainId} ` }),
  ];
  const stored = async () => (await call(`escrow/${_id}`, undefined, admin, service)).data.escrow;

  await press(row, 'Acknowledge');
  await form.getByLabel('What was done about it').fill('Asked the payer');
  await press(form, 'Close it');
  await page.getByRole('link', { name: 'Closed' }).click();
  await sees(row, 'Its cause still holds.');
  await press(row, 'Record');
  await form.getByLabel('For the delivery with id').fill(deliveryId);
  await press(form, 'Preview');
  for (const text of [
    'This delivery is cancelled.',
    'Its escrow says 40 USDC, but 100 USDC was paid.',
    'customer-1',
    'pending → locked',
  ]) {
    await sees(form, text);
  }
  assert.equal((await stored()).lockStatus, 'pending');
  await press(form, 'Record funding');

  await sees(page, `Recorded 100 USDC as escrow ${_id}`);
  assert.equal((await stored()).amountText, '100');
  assert.deepEqual(page.problems, []);
});

test('a funding is recorded with every digit, and only if its delivery is as the preview showed it', async (t) => {
  const _id = new ObjectId();
  await deliveries.insertOne({ _id, status: 'pending' });
  const amount = '123456789012.1234567';
  const terms = { contractId: `C${hex(8)}`, onChainId: '7', amount, asset: { code: 'XLM' }, transactionHash: hex(32) };
  await raise(t, { kind: 'unrecorded_funding', detail: 'Nobody reported it', ...terms });
  const page = await withoutProof(t);

  await press(page, 'Record');
  await page.getByLabel('For the delivery with id').fill(String(_id));
  await press(page, 'Preview');
  await sees(page, 'What will be recorded');
  await deliveries.updateOne({ _id }, { $set: { status: 'assigned' } });
  await press(page, 'Record funding');
  await sees(page, 'has changed meanwhile, so nothing was recorded');
  for (const name of ['Preview', 'Record funding']) await press(page, name);

  await sees(page, 'Recorded 123,456,789,012.1234567 XLM');
  assert.equal((await call(`escrow/delivery/${_id}`)).data.amountText, amount);
});

test('a discrepancy leads to correcting its escrow, and finance is offered no control', async (t) => {
  const escrow = await fund();
  await raise(t, { kind: 'contradicts_record', detail: 'They differ', escrowId: new ObjectId(escrow._id) });
  const page = await withoutProof(t);

  await press(page, 'Correct');
  await sees(page.getByRole('dialog'), '1,000 XLM');
  await page.getByLabel('Reason').fill('A typing error');
  await page.getByLabel('Amount', { exact: true }).fill('100');
  for (const name of ['Preview', 'Store correction']) await press(page, name);
  await sees(page, `Corrected escrow ${escrow._id}`);

  const finance = await dashboard(t, { service: FULL_URL, token: tokenFor('finance') });
  await sees(finance, 'They differ');
  assert.equal(
    await finance
      .getByRole('button', { name: /Correct|Replay|Acknowledge/ })
      .or(finance.locator('#locks, #history'))
      .count(),
    0,
  );
});
