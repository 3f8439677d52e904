// Correcting an escrow, whatever goes wrong on the way.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import test from 'node:test';
import {
  call,
  dashboard,
  fund,
  hex,
  holdUp,
  lookUp,
  newPage,
  PHONE,
  post,
  press,
  SERVICE,
  sees,
  signIn,
  tokenFor,
} from './support.js';

const REASON = 'Typed <b>with care</b>';
const colleague = tokenFor('admin', 'colleague');

/** @param {{_id: string}} escrow */
const stored = async ({ _id }) => (await call(`escrow/${_id}`, undefined, colleague)).data.escrow;

/** @param {{_id: string}} escrow @param {object} fields */
async function correctedByColleague(escrow, fields) {
  const { updatedAt } = await stored(escrow);
  const reply = await post(
    'correct',
    { escrowId: escrow._id, updatedAt, reason: 'Got there first', ...fields },
    colleague,
  );
  assert.equal(reply.status, 'success');
}

/** The form, filled in to make an escrow's amount 900. @param {import('node:test').TestContext} t @param {string} [token] */
async function filledIn(t, token) {
  const escrow = await fund({ createDelivery: { userId: 'the-customer', driverId: 'the-driver' } });
  const page = await dashboard(t, { ...PHONE, at: `#escrows?find=${escrow._id}`, token });
  const form = page.getByRole('dialog');
  await press(page, 'Correct this escrow');
  await sees(form, '1,000 XLM');
  await form.getByLabel('Reason').fill(REASON);
  await form.getByLabel('Amount', { exact: true }).fill('900');
  return { escrow, page, form };
}

test('a correction shows what it rests on, its preview and that it is running, and then names its escrow', async (t) => {
  const { escrow, page, form } = await filledIn(t);
  for (const text of [escrow._id, 'funded', 'the-customer', 'the-driver', 'Expires', 'On the chain'])
    await sees(form, text);

  await form.getByRole('button', { name: 'Preview' }).dblclick();
  await sees(form, 'Amount: 1,000 XLM → 900 XLM');
  const [change, buttons] = [await form.locator('ins').boundingBox(), await form.locator('footer').boundingBox()];
  assert.ok(change && buttons && change.y > 0 && change.y < buttons.y, 'the change is out of sight');
  assert.equal((await stored(escrow)).amountText, '1000');
  const release = await holdUp(page, '**/escrow/correct');
  await press(form, 'Store correction');
  await sees(form, 'Working…');
  for (const key of ['Escape', 'Escape']) await page.keyboard.press(key);
  await sees(form, 'Working…');
  release();

  await sees(page, `Corrected escrow ${escrow._id}.`);
  await sees(page.locator('#escrow'), `by operator: ${REASON}`);
  assert.equal((await stored(escrow)).amountText, '900');
  assert.deepEqual(page.problems, []);
});

test('the last correction can be undone', async (t) => {
  const escrow = await fund();
  await correctedByColleague(escrow, { amount: 5 });
  const page = await dashboard(t, { at: `#escrows?find=${escrow._id}` });

  await press(page, 'Correct this escrow');
  await page.getByLabel('Undo the last correction').check();
  await page.getByLabel('Reason').fill(REASON);
  for (const name of ['Preview', 'Store correction']) await press(page, name);

  await sees(page, 'Corrected escrow');
  assert.equal((await stored(escrow)).amountText, '1000');
});

test("a refusal is in the form's words, keeps what was typed, and goes when the form is changed", async (t) => {
  const { form } = await filledIn(t);
  await form.getByLabel('State').selectOption('resolved');

  await press(form, 'Preview');
  await sees(form, '“Back to the payer” is required');
  assert.equal(await form.getByLabel('Reason').inputValue(), REASON);
  await form.getByLabel('Back to the payer').fill('100');
  await form.getByRole('alert').waitFor({ state: 'detached' });
  await press(form, 'Preview');

  await sees(form, 'State: locked → resolved');
  assert.doesNotMatch(await form.innerText(), /lockStatus|payerAmount|[a-z]At\b/);
});

for (const step of ['Preview', 'Store correction']) {
  test(`a conflict at ${step} keeps the form, shows what changed, and can be got past`, async (t) => {
    const { escrow, page, form } = await filledIn(t);
    if (step !== 'Preview') {
      await press(form, 'Preview');
      await sees(form, 'Your correction');
    }
    await correctedByColleague(escrow, { amount: 950 });

    await press(form, step);
    for (const text of ['1,000 XLM → 950 XLM', 'by colleague: Got there first'])
      await sees(page.locator('#meanwhile'), text);
    await sees(form, 'The escrow has changed meanwhile');
    await press(form, 'Preview');
    await sees(form, '950 XLM → 900 XLM');
    await press(form, 'Store correction');

    await sees(page.locator('#escrow'), `by operator: ${REASON}`);
  });
}

test("a preview that is answered as a replay does not pass another's change off as one's own", async (t) => {
  const { escrow, form } = await filledIn(t);
  await correctedByColleague(escrow, { amount: '900', reason: REASON });
  await correctedByColleague(escrow, { amount: 7 });

  await press(form, 'Preview');

  await sees(form, 'This very correction is stored already');
  await sees(form, 'by colleague: Got there first');
  assert.equal(await form.getByRole('button', { name: 'Store correction' }).count(), 0);
});

test('after a cut connection the correction can be sent again, and is stored once', async (t) => {
  const { escrow, page, form } = await filledIn(t);
  await page.route('**/escrow/correct?*', (route) => route.abort(), { times: 1 });
  await page.route('**/escrow/correct', (route) => route.fetch().then(() => route.abort()), { times: 1 });

  await press(form, 'Preview');
  await sees(form.locator('footer'), 'The service cannot be reached');
  for (const name of ['Preview', 'Store correction']) await press(form, name);
  await sees(form, 'The outcome is unknown');
  await press(form, 'Store correction');

  await sees(page, `Escrow ${escrow._id} already had this correction`);
  assert.equal((await stored(escrow)).corrections.length, 1);
});

test('when a token ends, its holder finds the form again and nobody else does', async (t) => {
  const user = hex(6);
  const { page, form } = await filledIn(t, tokenFor('admin', user));
  const expire = () =>
    page.route(
      '**/escrow/correct?*',
      (route) => route.continue({ headers: { authorization: 'Bearer no.longer.valid' } }),
      { times: 1 },
    );

  await expire();
  await press(form, 'Preview');
  await sees(page, 'you will find everything as you left it');
  assert.equal(await page.locator('#console').isVisible(), false);
  await signIn(page, tokenFor('admin', user));
  assert.equal(await form.getByLabel('Reason').inputValue(), REASON);

  execFileSync(SERVICE, ['token', '--revoke', user]);
  await signIn(page, colleague);
  await sees(page, 'Signed in as colleague');
  assert.equal(await page.locator('dialog').count(), 0);
  assert.deepEqual(page.problems, []);
});

test('under full proof, the form shows what the chain says, and a refusal speaks of "your correction"', async (t) => {
  const { CHECKOUT_URL = '', CHECKOUT_SERVICE_URL: service } = process.env;
  const shop = await newPage(t);
  await shop.goto(`${CHECKOUT_URL}/new-order`);
  for (const name of ['Pay 100 USDC', 'Approve']) await shop.getByRole('button', { name }).click();
  await sees(shop, 'Your payment is held in escrow');
  const page = await dashboard(t, { service });
  const form = page.getByRole('dialog');

  await lookUp(page, new URL(shop.url()).searchParams.get('order') ?? '');
  await sees(page.getByRole('region', { name: 'On the chain' }), 'locked');
  await press(page, 'Correct this escrow');
  await sees(form.getByRole('region', { name: 'On the chain' }), /^100 /);
  await form.getByLabel('Reason').fill(REASON);
  await form.getByLabel('Amount', { exact: true }).fill('90');
  await press(form, 'Preview');

  await sees(form, 'and your correction 90');
});
