// A mock Stellar node, which serves the recorded release for any escrow.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

const recording = JSON.parse(readFileSync(new URL('../../tests/fixtures/escrow-contract.json', import.meta.url)));
const contractId = recording.addresses.escrowContract;
export const onChain = (/** @type {number} */ n) => ({ contractId, onChainId: n + 1, amount: 100, assetCode: 'USDC' });
export const onChainWithIssuer = (/** @type {number} */ n) => ({ ...onChain(n), assetIssuer: recording.addresses.usdcIssuer });
export const fullProof = (/** @type {string} */ url) => ({ STELLAR_RPC_URL: url, STELLAR_CONTRACT_IDS: contractId });

export const END_OF_LEDGER = 0xffffffff;

/** @param {number} ledger @param {number} within */
export function cursor(ledger, within) {
  const position = (BigInt(ledger) << 32n) | BigInt(within);
  return `${position.toString().padStart(19, '0')}-0000000000`;
}

/** The hash of the release of the escrow with this number. @param {number} number */
export const hashOf = (number) => number.toString(16).padStart(64, '0');

/** @param {import('node:http').RequestListener} listener @param {(url: string) => Promise<any>} work */
export async function withListener(listener, work) {
  const server = createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return work(`http://127.0.0.1:${server.address().port}/`).finally(() => server.close().closeAllConnections());
}

/** A node whose every ledger holds the recorded release of 100, for the escrow with that ledger's number.
 * With a single ledger, it lists no events, and only answers those who ask for a transaction. */
export function chainMethods(latestLedger) {
  const release = recording.transactions.find((transaction) => transaction.name === 'release-1');
  const events = release.events.map((event) => Buffer.from(event, 'base64'));
  const xdr = (hex) => Buffer.from(hex.replaceAll(' ', ''), 'hex');
  const u64 = (n) => xdr(`00000005 ${n.toString(16).padStart(16, '0')}`);
  const idAt = events[2].indexOf(u64(1));
  const [beforeId, data] = [events[2].subarray(0, idAt), events[2].subarray(idAt + 12)];
  /** A LedgerEntryChange of this kind, with the escrow's record as that transaction left it. */
  const change = (kind, name) => {
    const entry = Buffer.from(recording.transactions.find((transaction) => transaction.name === name).entriesAfter[0].xdr, 'base64');
    const at = entry.indexOf(u64(1));
    return (number) => [xdr(`0000000${kind} 00000000`), entry.subarray(0, at), u64(number), entry.subarray(at + 12), xdr('00000000')];
  };
  const [before, after] = [change(3, 'fund-1'), change(1, 'release-1')];
  const range = { oldestLedger: 1, latestLedger };
  return {
    getHealth: () => ({ status: 'healthy', ...range }),
    getNetwork: () => ({ passphrase: recording.networkPassphrase }),
    getEvents({ startLedger, pagination }) {
      const first = latestLedger === 1 ? 2 : startLedger ?? Number(BigInt(pagination.cursor.split('-')[0]) >> 32n) + 1;
      const ledgers = Array.from({ length: Math.min(pagination.limit, latestLedger - first + 1) }, (_, i) => first + i);
      const listed = (ledger) => ({ ledger, txHash: hashOf(ledger) });
      return { events: ledgers.map(listed), cursor: cursor(ledgers.at(-1) ?? latestLedger, END_OF_LEDGER), ...range };
    },
    // Every escrow is locked.
    getLedgerEntries({ keys }) {
      const entryFor = (key) => {
        const at = key.length - 16;
        return Buffer.concat(before(key.readBigUInt64BE(at + 4)).slice(1, -1));
      };
      return { entries: keys.filter((key) => Buffer.from(key, 'base64').includes('Escrow')).map((key) => ({ key, xdr: entryFor(Buffer.from(key, 'base64')).toString('base64') })), latestLedger };
    },
    getTransaction({ hash }) {
      const ledger = parseInt(hash, 16);
      // TransactionMeta V4 with one operation, its two changes and its three events; every other list is empty.
      const meta = [
        xdr('00000004 00000000 00000000 00000001 00000000 00000002'), ...before(ledger), ...after(ledger),
        xdr('00000003'), events[0], events[1], beforeId, u64(ledger), data, Buffer.alloc(16),
      ];
      return { status: 'SUCCESS', ledger, createdAt: release.closeTime, resultXdr: Buffer.alloc(20).toString('base64'), resultMetaXdr: Buffer.concat(meta).toString('base64') };
    },
  };
}

/** Answers every call at once, and counts them in `tally`.
 * @param {number} latestLedger @returns {import('node:http').RequestListener} */
export function chainNode(latestLedger, tally = { calls: 0 }) {
  const methods = chainMethods(latestLedger);
  return async (request, response) => {
    const { method, params } = await json(request);
    tally.calls++;
    response.end(JSON.stringify({ jsonrpc: '2.0', id: 1, result: methods[method](params) }));
  };
}
