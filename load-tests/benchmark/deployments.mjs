// Closer to production: MongoDB across a network or on three members, fundings, and two instances.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { BUILDS, OURS, here, withServer } from './contenders.mjs';
import { seed, withDatabase } from './data.mjs';
import { pairedReleases } from './paired.mjs';
import { ESCROWS, MONGODB_URI, SECONDS, WARM_UP, compare, inTurns, releases } from './runs.mjs';

const FAR_MS = 15;
const NEAR_MS = 2;

const allBuilds = (load) => inTurns(...BUILDS.map((contender) => () => releases(contender, load)));

/** @param {number} milliseconds each way @param {(uri: string) => Promise<void>} work */
async function withDelay(milliseconds, work) {
  const proxy = spawn(process.execPath, [here('delay-proxy.mjs'), new URL(MONGODB_URI).port, milliseconds], { stdio: ['pipe', 'pipe', 'inherit'] });
  const [port] = await once(proxy.stdout, 'data');
  await work(`mongodb://127.0.0.1:${Number(port)}/swiftchain?directConnection=true`).finally(() => proxy.stdin.end());
}

/** The members are started by load-tests/bench. @returns {Promise<string>} */
async function threeMembers() {
  const hosts = process.env.MEMBER_PORTS.split(' ').map((port) => `127.0.0.1:${port}`);
  const members = hosts.map((host, _id) => ({ _id, host }));
  await withDatabase(`mongodb://${hosts[0]}/admin?directConnection=true`, (db) => db.command({ replSetInitiate: { _id: 'three', members } }));
  await sleep(1000);
  return `mongodb://${hosts}/swiftchain?replicaSet=three`;
}

async function twoInstances() {
  await seed(MONGODB_URI, ESCROWS * 2);
  return withServer(OURS, { MONGODB_URI }, (first) => withServer(OURS, { MONGODB_URI, PORT: process.env.SECOND_PORT }, async (second) => {
    const onBoth = (load) => Promise.all([first, second].map((server, i) => server.load({ ...load, first: load.first + i * ESCROWS })));
    await onBoth(WARM_UP);
    const [a, b] = await onBoth({ connections: 128, seconds: SECONDS, first: WARM_UP.count, count: ESCROWS });
    return { perSecond: a.perSecond + b.perSecond };
  }));
}

export const deployments = {
  far: () => withDelay(FAR_MS, async (via) => {
    const cases = [['a lone release', { connections: 1, seconds: 3 }], ['a lone funding', { connections: 1, seconds: 3, kind: 'fund' }], ['64 connections', { connections: 64 }]];
    for (const [label, load] of cases) {
      const runs = await allBuilds({ via, stored: 30_000, ...load });
      runs.flat().forEach((run) => (run.roundTrips = run.p50 / (2 * FAR_MS)));
      compare(`Median latency in round trips, ${FAR_MS} ms each way, ${label}`, 'roundTrips', runs);
    }
  }),

  near: () => withDelay(NEAR_MS, async (via) => {
    compare(`Releases/s, ${NEAR_MS} ms each way, 64 connections`, 'perSecond', await allBuilds({ via, connections: 64 }));
  }),

  async fundings() {
    compare('Fundings/s, 256 connections', 'perSecond', await allBuilds({ kind: 'fund', connections: 256 }));
  },

  async instances() {
    const one = () => releases(OURS, { connections: 256, name: 'one instance' });
    compare('Releases/s, two instances, 256 connections in all', 'perSecond', await inTurns(twoInstances, one));
  },

  async members() {
    await pairedReleases('three members', { uri: await threeMembers(), connections: 256 });
  },
};
