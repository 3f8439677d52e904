// Releases while something else goes wrong, against the undisturbed rate.
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { BASE_URL, OURS, token } from './contenders.mjs';
import { MongoClient, deliveryId, escrowId, newHash } from './data.mjs';
import { ESCROWS, MONGODB_URI, compare, inTurns, releases } from './runs.mjs';

const HELD = 192;
const BODILESS = 600;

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
  await sleep(500);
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

const disturbedBy = (name, disturb, load = {}) => () => releases(OURS, { connections: 256, name, disturb, ...load });

export const disturbances = {
  async isolation() {
    const [calm, held, bodiless] = await inTurns(disturbedBy('undisturbed'), disturbedBy('held', heldEscrows), disturbedBy('bodiless', missingBodies));
    compare(`Releases/s while callers retry ${HELD} held escrows`, 'perSecond', [held, calm]);
    compare(`Releases/s beside ${BODILESS} requests without a body`, 'perSecond', [bodiless, calm]);
  },
};
