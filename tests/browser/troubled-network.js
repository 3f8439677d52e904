// Usage: node troubled-network.js PORT. A Stellar node that is a day behind and lists one unreadable
// event, and, under /hook, a webhook receiver that rejects everything. /toggle takes the node down, or up again.
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

const range = {
  oldestLedger: 1,
  latestLedger: 1,
  latestLedgerCloseTime: String(Math.floor(Date.now() / 1000) - 86_400),
};
const results = {
  getHealth: { status: 'healthy', ...range },
  getNetwork: { passphrase: 'A network for tests' },
  getTransaction: { status: 'NOT_FOUND' },
  getLedgerEntries: { entries: [], ...range },
  getEvents: { events: [{ ledger: 1, txHash: 'ab'.repeat(32) }], cursor: '0000000008589934591-4294967295', ...range },
};

let isDown = false;
createServer(async (request, response) => {
  if (request.url === '/toggle') isDown = !isDown;
  if (isDown || request.url !== '/') return response.writeHead(500).end();
  response.end(JSON.stringify({ result: results[(await json(request)).method] }));
}).listen(process.argv[2], '127.0.0.1');
