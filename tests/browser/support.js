// Real Chromium, and the service that scripts/test-browser has started.
import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { after } from 'node:test';
import { chromium } from 'playwright-core';

export const { BASE_URL, CHROMIUM, SERVICE } = process.env;

const browser = await chromium.launch({ executablePath: CHROMIUM, args: ['--disable-background-networking', '--disable-quic'] });
after(() => browser.close());

export const tokenFor = (role, user = 'operator') => execFileSync(SERVICE, ['token', '--role', role, '--user', user]).toString().trim();
export const hex = (bytes) => randomBytes(bytes).toString('hex');
const serviceToken = tokenFor('service', 'indexer');

export async function post(action, body, token = serviceToken) {
  const headers = { 'Content-Type': 'application/json', Authorization: `Bearer ${token}` };
  return (await fetch(`${BASE_URL}/api/v1/escrow/${action}`, { method: 'POST', headers, body: JSON.stringify(body) })).json();
}

export async function fund(changes = {}) {
  const body = { deliveryId: hex(12), contractId: `C${hex(8)}`, transactionHash: hex(32), amount: 1000, asset: 'XLM', createDelivery: {} };
  return (await post('fund', { ...body, ...changes })).data.escrow;
}

/** A page that notes, in `problems`, each script error, policy violation and request to another host. */
export async function newPage(test, options = {}) {
  const context = await browser.newContext(options);
  test.after(() => context.close());
  const page = Object.assign(await context.newPage(), { problems: [] });
  page.on('pageerror', (error) => page.problems.push(error.message));
  page.on('console', (message) => /Content.Security|Trusted/i.test(message.text()) && page.problems.push(message.text()));
  await context.route((url) => url.hostname !== '127.0.0.1', (route) => {
    page.problems.push(route.request().url());
    return route.abort();
  });
  return page;
}

export async function signIn(page, token) {
  await page.getByLabel('Admin token').fill(token);
  await page.keyboard.press('Enter');
}

export async function dashboard(t, options) {
  const page = await newPage(t, options);
  await page.goto(`${BASE_URL}/admin`);
  await signIn(page, `Bearer ${tokenFor('admin')} `);
  await page.getByRole('heading', { name: 'Active locks' }).waitFor();
  return page;
}

export async function lookUp(page, name) {
  await page.locator('#name').fill(name);
  await page.keyboard.press('Enter');
}

export const sees = (page, text) => page.getByText(text).first().waitFor();
