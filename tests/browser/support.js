// Real Chromium, and the service that scripts/test-browser has started.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { after } from 'node:test';
import { chromium } from 'playwright-core';

/** @import {TestContext} from 'node:test' */
/** @import {BrowserContextOptions, Locator, Page} from 'playwright-core' */

export const { BASE_URL = '', CHROMIUM, FULL_URL = '', REDIS_URL = '', SERVICE = '' } = process.env;
export const PHONE = { viewport: { width: 360, height: 740 } };

const browser = await chromium.launch({
  executablePath: CHROMIUM,
  args: ['--disable-background-networking', '--disable-quic'],
});
after(() => browser.close());

/** @param {string} role */
export const tokenFor = (role, user = 'operator') =>
  execFileSync(SERVICE, ['token', '--role', role, '--user', user]).toString().trim();
/** @param {number} bytes */
export const hex = (bytes) => randomBytes(bytes).toString('hex');
const serviceToken = tokenFor('service', 'indexer');

/** @param {string} path @param {object} [body] */
export async function call(path, body, token = serviceToken, service = BASE_URL) {
  const headers = { 'Content-Type': 'application/json', Authorization: `Bearer ${token}` };
  return (
    await fetch(`${service}/api/v1/${path}`, { method: body ? 'POST' : 'GET', headers, body: JSON.stringify(body) })
  ).json();
}

/** @param {string} action @param {object} body @param {string} [token] */
export const post = (action, body, token) => call(`escrow/${action}`, body, token);

export async function fund(changes = {}) {
  const body = {
    deliveryId: hex(12),
    contractId: `C${hex(8)}`,
    transactionHash: hex(32),
    amount: 1000,
    asset: 'XLM',
    createDelivery: {},
  };
  return (await post('fund', { ...body, ...changes })).data.escrow;
}

/** A page that notes, in `problems`, each script error, policy violation and request to another host.
 * @param {TestContext} test @param {BrowserContextOptions} [options] */
export async function newPage(test, options = {}) {
  const context = await browser.newContext(options);
  test.after(() => context.close());
  const page = Object.assign(await context.newPage(), { problems: /** @type {string[]} */ ([]) });
  page.on('pageerror', (error) => page.problems.push(error.message));
  page.on(
    'console',
    (message) => /Content.Security|Trusted/i.test(message.text()) && page.problems.push(message.text()),
  );
  await context.route(
    (url) => url.hostname !== '127.0.0.1',
    (route) => {
      page.problems.push(route.request().url());
      return route.abort();
    },
  );
  return page;
}

/** @param {Page} page @param {string} token */
export async function signIn(page, token) {
  await page.getByLabel('Token', { exact: true }).fill(token);
  await page.keyboard.press('Enter');
}

/** The dashboard, signed in.
 * @param {TestContext} t @param {BrowserContextOptions & {at?: string, token?: string, service?: string}} [options] */
export async function dashboard(t, { at = '', token = tokenFor('admin'), service = BASE_URL, ...options } = {}) {
  const page = await newPage(t, options);
  await page.goto(`${service}/admin${at}`);
  await signIn(page, `Bearer ${token} `);
  await sees(page, 'Signed in as');
  return page;
}

/** @param {Page} page @param {string} name */
export async function lookUp(page, name) {
  await page.getByRole('link', { name: 'Escrows', exact: true }).click();
  await sees(page, 'All escrows');
  await page.getByRole('search').getByRole('textbox').fill(name);
  await page.keyboard.press('Enter');
}

/** @param {Page | Locator} place @param {string | RegExp} text */
export const sees = (place, text) => place.getByText(text).filter({ visible: true }).first().waitFor();

/** @param {Page | Locator} place @param {string} name */
export const press = (place, name) => place.getByRole('button', { name, exact: true }).click();

/** @param {Page} page @param {string} button */
export async function downloaded(page, button) {
  const [file] = await Promise.all([page.waitForEvent('download'), press(page, button)]);
  return { name: file.suggestedFilename(), text: readFileSync(await file.path(), 'utf8') };
}

/** @param {Page} page */
export async function fitsThePhone(page) {
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), 'it scrolls sideways');
}

/** @param {Locator} place Its amounts must have their decimal points one above the other. */
export async function alignsAmounts(place) {
  const positions = await place.locator('.amount > span').evaluateAll((figures) =>
    figures.map(({ firstChild: text }) => {
      const point = new Range();
      if (text) point.setStart(text, text.textContent?.indexOf('.') ?? -1);
      return point.getBoundingClientRect().left;
    }),
  );
  assert.ok(positions.length > 1 && Math.max(...positions) - Math.min(...positions) < 1, `they are at ${positions}`);
}

/** Holds up the next such request until the returned function is called. @param {Page} page @param {string | RegExp} url */
export async function holdUp(page, url) {
  let release = () => {};
  const released = new Promise((resolve) => {
    release = () => resolve(null);
  });
  await page.route(url, (route) => released.then(() => route.continue()), { times: 1 });
  return release;
}
