// The work that follows changes: webhooks, and reading the chain.
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { BASE_URL, BUILDS, OTHER_BUILDS, OURS, token, withServer } from './contenders.mjs';
import { escrowId, newHash, seed, withDatabase } from './data.mjs';
import { MONGODB_URI, SECONDS, compare, inTurns, median, precise, releases, rows, whole } from './runs.mjs';

const secret = `whsec_${randomBytes(32).toString('base64')}`;
const RATE = 200;
const CHAIN_EVENTS = 20_000;
const UNSETTLED = 100_000;
const MAX_WAIT_MS = 120_000;

/** @param {import('node:http').RequestListener} listener @param {(url: string) => Promise<any>} work */
async function withListener(listener, work) {
  const server = createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  return work(`http://127.0.0.1:${server.address().port}/`).finally(() => server.close().closeAllConnections());
}

/** @param {() => Promise<boolean> | boolean} isDone */
async function until(isDone) {
  for (const began = Date.now(); !(await isDone()); await sleep(50)) {
    if (Date.now() - began > MAX_WAIT_MS) throw new Error('it never finished');
  }
}

const post = (path, body) => fetch(`${BASE_URL}/api/v1/${path}`, {
  method: 'POST', headers: { Authorization: `Bearer ${token}`, 'Content-Type': 'application/json' }, body: JSON.stringify(body),
}).then((reply) => reply.text());

/** An event's time is taken before its commit, so these delays include the commit. */
async function webhooks() {
  await seed(MONGODB_URI, 40_000);
  let heard = [];
  const receive = async (request, response) => {
    heard.push({ at: performance.now(), delay: Date.now() - Date.parse((await json(request)).timestamp) });
    response.writeHead(204).end();
  };
  return withListener(receive, (url) => withServer(OURS, { MONGODB_URI, WEBHOOK_URL: url, WEBHOOK_SECRET: secret }, async (server) => {
    const [began, count] = [performance.now(), RATE * SECONDS];
    for (let n = 0; n < count; n++) {
      await sleep(began + (n * 1000) / RATE - performance.now());
      post('escrow/release', { escrowId: escrowId(n), transactionHash: newHash() });
    }
    await until(() => heard.length >= count);
    const p99 = heard.map((event) => event.delay).sort((a, b) => a - b)[Math.floor(count * 0.99)];

    await server.load({ connections: 256, seconds: 3, first: count, count: 40_000 });
    const changes = await sleep(1000).then(() => withDatabase(MONGODB_URI, (db) => db.collection('escrow_audit').countDocuments({ outcome: 'success' })));
    await until(() => heard.length >= changes);
    heard = [];
    await post('admin/webhooks/replay', { since: '2020-01-01' });
    await until(() => heard.length >= changes);
    return { p99, perSecond: (1000 * changes) / (heard.at(-1).at - heard[0].at) };
  }));
}

/** A node whose every ledger holds the recorded release of 100, for the escrow with that ledger's number.
 * With a single ledger, it lists no events, and only answers those who ask for a transaction. */
function chainNode(recording, latestLedger = CHAIN_EVENTS) {
  const release = recording.transactions.find((transaction) => transaction.name === 'release-1');
  const events = release.events.map((event) => Buffer.from(event, 'base64'));
  const xdr = (hex) => Buffer.from(hex.replaceAll(' ', ''), 'hex');
  const u64 = (n) => xdr(`00000005 ${n.toString(16).padStart(16, '0')}`);
  const idAt = events[2].indexOf(u64(1));
  const [beforeId, data] = [events[2].subarray(0, idAt), events[2].subarray(idAt + 12)];
  /** A LedgerEntryChange of this kind, with the escrow's record as that transaction left it. */
  const change = (kind, name) => {
    const entry = Buffer.from(recording.transactions.find((it) => it.name === name).entriesAfter[0].xdr, 'base64');
    const at = entry.indexOf(u64(1));
    return (number) => [xdr(`0000000${kind} 00000000`), entry.subarray(0, at), u64(number), entry.subarray(at + 12), xdr('00000000')];
  };
  const [before, after] = [change(3, 'fund-1'), change(1, 'release-1')];
  const cursor = (ledger, within) => `${((BigInt(ledger) << 32n) | within).toString().padStart(19, '0')}-0000000000`;
  const range = { oldestLedger: 1, latestLedger };
  const methods = {
    getHealth: () => ({ status: 'healthy', ...range }),
    getNetwork: () => ({ passphrase: recording.networkPassphrase }),
    getEvents({ startLedger, pagination }) {
      const first = latestLedger === 1 ? 2 : startLedger ?? Number(BigInt(pagination.cursor.split('-')[0]) >> 32n) + 1;
      const ledgers = Array.from({ length: Math.min(pagination.limit, latestLedger - first + 1) }, (_, i) => first + i);
      const listed = (ledger) => ({ ledger, txHash: ledger.toString(16).padStart(64, '0') });
      return { events: ledgers.map(listed), cursor: cursor(ledgers.at(-1) ?? latestLedger, 0xffffffffn), ...range };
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
  return async (request, response) => {
    const { method, params } = await json(request);
    response.end(JSON.stringify({ jsonrpc: '2.0', id: 1, result: methods[method](params) }));
  };
}

const recording = JSON.parse(readFileSync(new URL('../../tests/fixtures/escrow-contract.json', import.meta.url)));
const contractId = recording.addresses.escrowContract;
const onChain = (/** @type {number} */ n) => ({ contractId, onChainId: n + 1, amount: 100, assetCode: 'USDC' });
const onChainWithIssuer = (/** @type {number} */ n) => ({ ...onChain(n), assetIssuer: recording.addresses.usdcIssuer });
const fullProof = (/** @type {string} */ url) => ({ STELLAR_RPC_URL: url, STELLAR_CONTRACT_IDS: contractId });

/** MongoDB's requests a second while nobody calls. @param {Record<string, string>} env */
async function idle(contender, env) {
  // With escrows that await their number on chain, the service would have work to do.
  await seed(MONGODB_URI, 100, onChainWithIssuer);
  return withServer(contender, { MONGODB_URI, ...env }, () => withDatabase(MONGODB_URI, async (db) => {
    const requests = async () => (await db.command({ serverStatus: 1 })).network.numRequests;
    const before = await sleep(2000).then(requests);
    return { name: contender.name, perSecond: ((await sleep(10_000).then(requests)) - before - 1) / 10 };
  }));
}

async function follower() {
  await seed(MONGODB_URI, CHAIN_EVENTS, onChain);
  return withListener(chainNode(recording), (url) => withServer(OURS, { MONGODB_URI, ...fullProof(url) }, (server) =>
    withDatabase(MONGODB_URI, async (db) => {
      const recorded = () => db.collection('escrow_audit').estimatedDocumentCount();
      const [began, before] = [performance.now(), await recorded()];
      await until(async () => (await recorded()) >= CHAIN_EVENTS / 4);
      const early = server.peakMegabytes();
      await until(async () => (await recorded()) >= CHAIN_EVENTS);
      const perSecond = (1000 * (CHAIN_EVENTS - before)) / (performance.now() - began);
      if ((await db.collection('escrows').countDocuments({ status: 'released' })) !== CHAIN_EVENTS) throw new Error('some were not released');
      return { perSecond, early, late: server.peakMegabytes() };
    })));
}

async function reconciliation() {
  await seed(MONGODB_URI, UNSETTLED, onChainWithIssuer);
  return withListener(chainNode(recording, 1), (url) => withServer(OURS, { MONGODB_URI, ...fullProof(url), RECONCILE_INTERVAL_MS: '1000' }, (server) =>
    withDatabase(MONGODB_URI, async (db) => {
      const began = async () => (await db.collection('escrow_state').findOne({ _id: 'reconciliation' }))?.beganAt.getTime();
      const nextRound = async (last) => until(async () => (await began()) !== last).then(began);
      const first = await nextRound(await nextRound(undefined));
      const [seconds, early] = [(Date.now() - first) / 1000, server.peakMegabytes()];
      await nextRound(first);
      if (await db.collection('escrow_discrepancies').countDocuments()) throw new Error('it found a difference');
      return { seconds, early, late: server.peakMegabytes() };
    })));
}

export const followers = {
  async reconcile() {
    const { seconds, early, late } = await reconciliation();
    rows.push([`Seconds to reconcile ${whole(UNSETTLED)} unsettled escrows`, precise(seconds), `peak memory ${whole(early)} MB, and ${whole(late)} MB after another round`]);
  },

  proof: () => withListener(chainNode(recording, 1), async (url) => {
    const load = { connections: 256, fields: onChain };
    const proved = (contender) => () => releases(contender, { ...load, kind: 'proved', env: fullProof(url) });
    compare('Releases/s under full proof', 'perSecond', await inTurns(proved(OURS), () => releases(OURS, { ...load, name: 'without it' }), ...OTHER_BUILDS.map(proved)));
  }),

  idle: () => withListener(chainNode(recording, 1), async (url) => {
    for (const [label, env] of [['by default', {}], ['with webhooks and full proof', { ...fullProof(url), WEBHOOK_URL: url, WEBHOOK_SECRET: secret }]]) {
      const runs = [];
      for (const build of BUILDS) runs.push([await idle(build, env)]);
      compare(`MongoDB requests/s from an idle instance, ${label}`, 'perSecond', runs);
    }
  }),

  async webhooks() {
    const [runs] = await inTurns(webhooks);
    rows.push([`p99 in ms from a change to its webhook, at ${RATE} releases/s`, precise(median(runs, 'p99'))]);
    rows.push(['Webhooks/s while a backlog drains', whole(median(runs, 'perSecond'))]);
  },

  async follower() {
    const [runs] = await inTurns(follower);
    rows.push(['Chain events/s while the follower catches up', whole(median(runs, 'perSecond'))]);
    rows.push(['Its peak memory in MB, after a quarter and at the end', `${precise(median(runs, 'early'))}, ${precise(median(runs, 'late'))}`]);
  },
};
