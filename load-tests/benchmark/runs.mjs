// What the sections share: running measurements in turns, and the table that they fill.
import { setTimeout as sleep } from 'node:timers/promises';
import { OURS, withServer } from './contenders.mjs';
import { cpuClocks } from './cpu.mjs';
import { collectionScans, seed } from './data.mjs';

export const { MONGODB_URI, STANDALONE_URI } = /** @type {Record<string, string>} */ (process.env);
const RUNS = Number(process.env.BENCH_RUNS ?? 3);
export const SECONDS = Number(process.env.BENCH_SECONDS ?? 8);
export const ESCROWS = Number(process.env.BENCH_ESCROWS ?? 100_000);
const MAX_WAIT_MS = 120_000;
export const WARM_UP = { connections: 16, seconds: 2, first: 0, count: 15_000 };

/** A label, then any cells. @type {string[][]} */
export const rows = [];
export const whole = (/** @type {number} */ n) => Math.round(n).toLocaleString('en');
export const precise = (/** @type {number} */ n) => (n < 100 ? n.toPrecision(3) : whole(n));
export const median = (runs, field) => runs.map((run) => run[field]).sort((a, b) => a - b)[runs.length >> 1];
export const percent = (/** @type {number} */ share) => `${Math.round(share * 100)}%`;

/** Adds a row with each contender's median, and the first one's ratio to it. */
export function compare(label, field, [ours, ...others]) {
  const a = median(ours, field);
  const against = (runs) => `${runs[0].name}: ${precise(median(runs, field))} (${(a / median(runs, field)).toFixed(2)}×)`;
  rows.push([label, precise(a), others.map(against).join('; ')]);
}

/** @param {() => Promise<boolean> | boolean} isDone */
export async function until(isDone) {
  for (const began = Date.now(); !(await isDone()); await sleep(50)) {
    if (Date.now() - began > MAX_WAIT_MS) throw new Error('it never finished');
  }
}

/** Runs each measurement RUNS times, taking turns, so that drift hits all alike. */
export async function inTurns(...measurements) {
  const results = measurements.map(() => []);
  for (let run = 0; run < RUNS; run++) {
    for (const [i, measure] of measurements.entries()) {
      results[i].push(await measure());
      console.error(JSON.stringify(results[i].at(-1)));
    }
  }
  return results;
}

/** One run on freshly seeded data and a fresh, warmed-up process. Releases take the newest escrows.
 * `via` is the address that the contender gets for `uri`. `disturb` starts something and returns how to stop it.
 * `mayScan` is for a disturbance that has to read every escrow. */
export async function releases(contender, { uri = MONGODB_URI, via = uri, stored = ESCROWS, fields, env, disturb, mayScan = false, name = contender.name, ...load }) {
  await seed(uri, stored, fields);
  return withServer(contender, { MONGODB_URI: via, ...env }, async (server) => {
    const first = Math.max(0, stored - ESCROWS);
    const forbidsScans = contender === OURS && !mayScan;
    const scansBefore = forbidsScans ? await collectionScans(uri) : 0;
    await server.load({ ...WARM_UP, first, kind: load.kind === 'proved' ? 'proved' : 'release' });
    const stop = await disturb?.();
    const clocks = await cpuClocks(uri, server.pid);
    const before = clocks();
    const { latencies: _, ...run } = await server.load({ seconds: SECONDS, first: first + WARM_UP.count, count: ESCROWS, ...load }).finally(() => stop?.());
    for (const [process, used] of Object.entries(clocks())) run[`${process}Cpu`] = (used - before[process]) / (run.perSecond * run.seconds);
    if (forbidsScans && (await collectionScans(uri)) !== scansBefore) throw new Error('a query scanned a collection');
    return { name, ...load, ...run, megabytes: server.peakMegabytes() };
  });
}
