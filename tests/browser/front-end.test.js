import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import test from 'node:test';
import { BASE_URL, fund, hex, newPage, tokenFor } from './support.js';

async function pageOn(t, port) {
  const server = createServer((_, response) => response.end('<!doctype html><title>Front end</title>')).listen(port, '127.0.0.1');
  await once(server, 'listening');
  t.after(() => server.close());
  const page = await newPage(t);
  // Playwright answers preflights itself while it intercepts requests.
  await page.context().unrouteAll();
  await page.goto(`http://127.0.0.1:${server.address().port}`);
  return page;
}

test('a page on a listed origin can release, and one on another origin cannot', async (t) => {
  const escrow = await fund({ createDelivery: { userId: 'customer' } });
  const request = { url: `${BASE_URL}/api/v1/escrow/release`, token: tokenFor('user', 'customer'), body: { escrowId: escrow._id, transactionHash: hex(32) } };
  const release = (page) => page.evaluate(async ({ url, token, body }) => {
    const headers = { 'Content-Type': 'application/json', Authorization: `Bearer ${token}` };
    const reply = await fetch(url, { method: 'POST', headers, body: JSON.stringify(body) });
    return [reply.status, reply.headers.get('Idempotent-Replayed'), (await reply.json()).data.escrow.lockStatus];
  }, request);

  await assert.rejects(release(await pageOn(t, 0)), /Failed to fetch/);

  const listed = await pageOn(t, Number(new URL(process.env.CORS_ORIGIN).port));
  assert.deepEqual(await release(listed), [200, null, 'released']);
  assert.deepEqual(await release(listed), [200, 'true', 'released']);
});

test('the API viewer shows the operations and loads nothing from outside', async (t) => {
  const page = await newPage(t);

  await page.goto(`${BASE_URL}/docs`);
  await page.getByText('Release an escrow').click();

  await page.getByText('already_released').first().waitFor();
  assert.deepEqual(page.problems, []);
});
