// Releases while something else goes wrong, against the undisturbed rate.
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { BASE_URL, BUILDS, OTHER_BUILDS, OURS, token } from './contenders.mjs';
import { MongoClient, deliveryId, escrowId, lockedNumbers, newHash, withDatabase } from './data.mjs';
import { ESCROWS, MONGODB_URI, compare, inTurns, median, percent, releases, rows } from './runs.mjs';

const HELD = 192;
const BODILESS = 600;
const UPDATES_PER_SECOND = 200;

/** Another application's transaction holds some deliveries, and their callers keep retrying. */
async function heldEscrows() {
  const client = await MongoClient.connect(MONGODB_URI);
  const session = client.startSession();
  const numbers = Array.from({ length: HELD }, (_, i) => ESCROWS - 1 - i);
  session.startTransaction();
  await client.db().collection('deliveries').updateMany({ _id: { $in: numbers.map(deliveryId) } }, { $set: { note: 1 } }, { session });
  const stop = new AbortController();
  const headers = { Authorization: `Bearer ${token}`, 'Content-Type': 'application/json' };
  const callers = numbers.map(async (n) => {
    const body = JSON.stringify({ escrowId: escrowId(n), transactionHash: newHash() });
    while (!stop.signal.aborted) {
      await fetch(`${BASE_URL}/api/v1/escrow/release`, { method: 'POST', headers, body, signal: stop.signal }).then((reply) => reply.text()).catch(() => {});
    }
  });
  // By now the service has found out which escrows are held.
  await sleep(2500);
  return async () => {
    stop.abort();
    await Promise.all(callers);
    await client.close();
  };
}

/** One caller keeps requests open that never send their body. */
function missingBodies() {
  const head = `POST /api/v1/escrow/release HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer ${token}\r\nContent-Length: 99\r\n\r\n`;
  const sockets = new Set();
  const open = () => {
    const socket = connect(new URL(BASE_URL).port, '127.0.0.1').on('error', () => {}).resume();
    socket.on('close', () => sockets.delete(socket) && open()).write(head);
    sockets.add(socket);
  };
  for (let i = 0; i < BODILESS; i++) open();
  return () => [...sockets].forEach((socket) => sockets.delete(socket) && socket.destroy());
}

/** A validator refuses to let one delivery in fifty be completed. */
const rejectSome = () => withDatabase(MONGODB_URI, async (db) => {
  const frozen = Array.from({ length: ESCROWS / 50 }, (_, i) => deliveryId(i * 50));
  await db.collection('deliveries').updateMany({ _id: { $in: frozen } }, { $set: { frozen: true } });
  await db.command({ collMod: 'deliveries', validator: { $nor: [{ frozen: true, status: 'completed' }] } });
});

/** Another client updates deliveries whose escrows are locked in Redis at that moment. */
async function otherWriter() {
  const [client, locked] = [await MongoClient.connect(MONGODB_URI), lockedNumbers()];
  const update = async () => {
    const n = await locked.random();
    if (n !== null) await client.db().collection('deliveries').updateOne({ _id: deliveryId(n) }, { $inc: { __v: 1 } });
  };
  const [began, updates] = [performance.now(), []];
  const timer = setInterval(() => {
    while (updates.length < ((performance.now() - began) / 1000) * UPDATES_PER_SECOND) updates.push(update());
  }, 1000 / UPDATES_PER_SECOND);
  return async () => {
    clearInterval(timer);
    await Promise.all(updates);
    await Promise.all([client.close(), locked.close()]);
  };
}

/** The share of its own undisturbed rate that each build keeps. */
async function sharesKept(cases) {
  const loads = [{}, ...Object.values(cases)];
  const runs = await inTurns(...BUILDS.flatMap((build) => loads.map((load) => () => releases(build, { connections: 256, ...load }))));
  const share = (build, i) => percent(median(runs[build * loads.length + i], 'perSecond') / median(runs[build * loads.length], 'perSecond'));
  Object.keys(cases).forEach((label, i) => rows.push([label, share(0, i + 1), ...OTHER_BUILDS.map(({ name }) => `${name}: ${share(1, i + 1)}`)]));
}

const disturbedBy = (name, disturb, load = {}) => () => releases(OURS, { connections: 256, name, disturb, ...load });

export const disturbances = {
  writers: () => sharesKept({
    'Share of the rate kept when a validator rejects 2% of deliveries': { disturb: rejectSome, mayFail: true },
    [`Share kept when another client updates deliveries in flight, ${UPDATES_PER_SECOND} times a second`]: { disturb: otherWriter },
  }),

  async isolation() {
    const [calm, held, bodiless] = await inTurns(disturbedBy('undisturbed'), disturbedBy('held', heldEscrows), disturbedBy('bodiless', missingBodies));
    compare(`Releases/s while callers retry ${HELD} held escrows`, 'perSecond', [held, calm]);
    compare(`Releases/s beside ${BODILESS} requests without a body`, 'perSecond', [bodiless, calm]);
  },
};
