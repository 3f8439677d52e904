// Each process's CPU time, from /proc.
import { readFileSync } from 'node:fs';
import { redisPid, withDatabase } from './data.mjs';

const MICROSECONDS_PER_TICK = 10_000;
const [OWN, CHILDREN] = [11, 13];

/** User and system time together. @param {number | string} pid @param {number} field */
function microseconds(pid, field) {
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ');
  return (Number(fields[field]) + Number(fields[field + 1])) * MICROSECONDS_PER_TICK;
}

/** Runs a load, and adds each process's microseconds for one success. Of several members, it is the primary's.
 * @param {string} uri @param {number} pid @param {() => Promise<any>} load */
export async function withCpuTimes(uri, pid, load) {
  const mongod = await withDatabase(uri, async (db) => Number((await db.command({ serverStatus: 1 })).pid));
  const clocks = { serviceCpu: [pid, OWN], mongodCpu: [mongod, OWN], redisCpu: [await redisPid(), OWN], wrkCpu: ['self', CHILDREN] };
  const before = Object.values(clocks).map((clock) => microseconds(...clock));
  const run = await load();
  const spent = Object.entries(clocks).map(([name, clock], i) => [name, Math.round((microseconds(...clock) - before[i]) / (run.perSecond * run.seconds))]);
  return { ...run, ...Object.fromEntries(spent) };
}
