// The work that follows changes: webhooks, and reading the chain.
import { randomBytes } from 'node:crypto';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { chainNode, fullProof, onChain, onChainWithIssuer, withListener } from './chain-node.mjs';
import { BASE_URL, BUILDS, OURS, token, withServer } from './contenders.mjs';
import { escrowId, newHash, seed, withDatabase } from './data.mjs';
import { pairedReleases } from './paired.mjs';
import { MONGODB_URI, SECONDS, compare, inTurns, median, precise, rows, until, whole } from './runs.mjs';

const secret = `whsec_${randomBytes(32).toString('base64')}`;
const RATE = 200;
const CHAIN_EVENTS = 20_000;
const UNSETTLED = 100_000;
const IDLE_SECONDS = 30;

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

/** Requests a second to MongoDB and to the node while nobody calls.
 * @param {Record<string, string>} env @param {{calls: number}} tally The node's. */
async function idle(contender, env, tally) {
  // With escrows that await their number on chain, the service would have work to do.
  await seed(MONGODB_URI, 100, onChainWithIssuer);
  return withServer(contender, { MONGODB_URI, ...env }, () => withDatabase(MONGODB_URI, async (db) => {
    const requests = async () => (await db.command({ serverStatus: 1 })).network.numRequests;
    const before = await sleep(2000).then(requests);
    const callsBefore = tally.calls;

    const after = await sleep(IDLE_SECONDS * 1000).then(requests);
    return {
      name: contender.name,
      perSecond: (after - before - 1) / IDLE_SECONDS,
      nodeCalls: (tally.calls - callsBefore) / IDLE_SECONDS,
    };
  }));
}

async function follower() {
  await seed(MONGODB_URI, CHAIN_EVENTS, onChain);
  return withListener(chainNode(CHAIN_EVENTS), (url) => withServer(OURS, { MONGODB_URI, ...fullProof(url) }, (server) =>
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
  return withListener(chainNode(1), (url) => withServer(OURS, { MONGODB_URI, ...fullProof(url), RECONCILE_INTERVAL_MS: '1000' }, (server) =>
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

  proof: () => withListener(chainNode(1), (url) => pairedReleases('under full proof', {
    uri: MONGODB_URI, connections: 256, fields: onChain, variant: { mock: fullProof(url) }, beside: 'without it',
  })),

  idle: (tally = { calls: 0 }) => withListener(chainNode(1, tally), async (url) => {
    for (const [label, env] of [['by default', {}], ['with webhooks and full proof', { ...fullProof(url), WEBHOOK_URL: url, WEBHOOK_SECRET: secret }]]) {
      const runs = [];
      for (const build of BUILDS) runs.push([await idle(build, env, tally)]);
      compare(`MongoDB requests/s from an idle instance, ${label}`, 'perSecond', runs);
      if ('STELLAR_RPC_URL' in env) compare('Its calls/s to the node', 'nodeCalls', runs);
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
