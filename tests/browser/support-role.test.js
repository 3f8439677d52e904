// The dashboard of someone who may only look.
import assert from 'node:assert/strict';
import test from 'node:test';
import { ObjectId } from 'mongodb';
import { database } from './database.js';
import { dashboard, FULL_URL, fund, lookUp, sees, tokenFor } from './support.js';

/** @import {Page} from 'playwright-core' */

const discrepancies = database(process.env.FULL_MONGODB_URI).collection('escrow_discrepancies');
const token = tokenFor('support', 'desk');

/** @param {Page & {problems: string[]}} page */
async function offersNoChange(page) {
  const changes = page.getByRole('button', { name: /^(Correct|Record|Acknowledge|Replay|Unlock|Extend|Close)/ });
  assert.deepEqual(await changes.allTextContents(), []);
  assert.deepEqual(await page.getByRole('alert').allTextContents(), []);
  assert.deepEqual(page.problems, []);
}

test('support sees the discrepancies, and neither Books nor a change', async (t) => {
  const _id = new ObjectId();
  const subject = { kind: 'history_gap', detail: 'A gap.' };
  await discrepancies.insertOne({ _id, order: _id, at: new Date(), status: 'open', subject });
  t.after(() => discrepancies.deleteOne({ _id }));
  const page = await dashboard(t, { at: '#books', token, service: FULL_URL });

  await sees(page, 'Signed in as desk (support)');
  await sees(page.locator('#discrepancies'), 'Time (UTC)');
  await page.locator('.busy').first().waitFor({ state: 'detached' });

  const tabs = page.getByRole('navigation', { name: 'Views' }).getByRole('link');
  assert.deepEqual(await tabs.allTextContents(), ['Attention', 'Escrows']);
  await offersNoChange(page);
});

test('support lists escrows and looks one up, with its delivery and its trail', async (t) => {
  const escrow = await fund();
  const page = await dashboard(t, { at: '#escrows', token });
  await sees(page.locator('#escrows'), escrow._id);

  await lookUp(page, escrow._id);

  await sees(page.locator('#escrow'), 'Proof of delivery');
  await sees(page.locator('#trail'), 'indexer (service)');
  await offersNoChange(page);
});
