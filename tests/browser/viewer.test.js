// The API viewer.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer, request as forward } from 'node:http';
import test from 'node:test';
import { BASE_URL, newPage, PHONE, sees, tokenFor } from './support.js';

test("the viewer's examples work in order, on a phone and under a path prefix", async (t) => {
  const proxy = createServer((request, response) => {
    if (!request.url?.startsWith('/pay/')) return response.writeHead(404).end();
    const pass = (/** @type {import('node:http').IncomingMessage} */ reply) =>
      reply.pipe(response.writeHead(reply.statusCode ?? 502, reply.headers));
    request.pipe(forward(BASE_URL + request.url.slice(4), { method: request.method, headers: request.headers }, pass));
  }).listen(0, '127.0.0.1');
  await once(proxy, 'listening');
  t.after(() => proxy.close().closeAllConnections());
  const page = await newPage(t, { ...PHONE, isMobile: true });
  const { port } = /** @type {import('node:net').AddressInfo} */ (proxy.address());
  await page.goto(`http://127.0.0.1:${port}/pay/docs`);
  await sees(page, 'escrow-release token');
  assert.equal(await page.title(), 'escrow-release API');
  await page.getByRole('button', { name: 'Authorize' }).first().click();
  await page.locator('.modal-ux input').fill(tokenFor('admin'));
  await page.locator('.modal-ux .authorize').click();
  await page.locator('.modal-ux .btn-done').click();

  for (const [operation, status] of [
    ['fund', 201],
    ...['release', 'getEscrow', 'getEscrowByDelivery', 'getEscrowByContract', 'listEscrows'].map((name) => [name, 200]),
  ]) {
    const block = page.locator(`#operations-escrow-${operation}`);
    await block.locator('.opblock-summary-control').click();
    await block.getByRole('button', { name: 'Try it out' }).click();
    const [reply] = await Promise.all([
      page.waitForResponse('**/pay/api/**'),
      block.getByRole('button', { name: 'Execute' }).click(),
    ]);
    assert.equal(reply.status(), status);
    assert.match(await reply.text(), /CEXAMPLE/);
  }
  assert.deepEqual(await page.evaluate(() => [innerWidth, document.documentElement.scrollWidth]), [360, 360]);
});
