// Stands in for one generation of the Node backend, through real Mongoose.
// Usage: node backend.js older|newest MONGODB_URI STEP DELIVERY_ID [ARGUMENT]
// Prints what the step returns if that is a number, and otherwise the delivery's escrow afterwards.
import mongoose from 'mongoose';
import { models } from './models.js';

const [generation, uri, step, id, argument] = process.argv.slice(2);
const all = models(generation, step === 'refundStaleCopy');
const { Escrow, Delivery, Dispute, User } = all;
const stateField = generation === 'older' ? 'lockStatus' : 'status';
const now = new Date();
const tomorrow = new Date(now.getTime() + 86_400_000);

/** @param {any} escrow @param {string[]} states */
function expect(escrow, action, ...states) {
  if (!states.includes(escrow[stateField])) throw new Error(`cannot ${action} from ${escrow[stateField]}`);
}

const saveDelivery = async (/** @type {object} */ fields) => (await Delivery.findById(id)).set(fields).save();

/** What the admin routes do: read, then save without a condition. */
async function asAdmin(escrow, fields, deliveryStatus) {
  await escrow.set({ ...fields, resolvedAt: now, resolvedBy: 'admin', resolutionNotes: 'Reviewed' }).save();
  if (deliveryStatus) await saveDelivery({ status: deliveryStatus });
}

/** Each schema drops the other generation's fields. @type {Record<string, (escrow: any) => Promise<unknown>>} */
const steps = {
  createDelivery: () => Delivery.create({ _id: id, fundBy: tomorrow, ...JSON.parse(argument) }),
  updateDelivery: () => Delivery.findByIdAndUpdate(id, { $set: JSON.parse(argument) }),
  createUser: () => User.create({ _id: id, ...JSON.parse(argument) }),
  openDispute: () => Dispute.create({ deliveryId: id }),
  closeDispute: async () => (await Dispute.findOne({ deliveryId: id })).set('status', 'rejected').save(),
  uploadProof: () => saveDelivery({ proofOfDelivery: { storageKey: 'key', uploadedBy: argument, uploadedAt: now } }),
  assignDriver(escrow) {
    expect(escrow, 'assign a driver', 'locked');
    return saveDelivery({ driverId: argument, status: 'assigned' });
  },
  async earnings() {
    const deliveries = await Delivery.distinct('_id', { driverId: argument });
    const released = await Escrow.find({ status: 'released', delivery: { $in: deliveries } });
    return released.reduce((sum, escrow) => sum + escrow.amount, 0);
  },

  plan: () => Escrow.create({ delivery: id, amount: 1000, asset: 'XLM', assetCode: 'XLM', expiresAt: now }),
  fund: () => Escrow.create({
    delivery: id, contractId: `C-${id}`, amount: 100, asset: 'XLM', assetCode: 'XLM', [stateField]: 'locked',
    lockedAt: now, lockTransactionHash: argument, transactions: [{ hash: argument, type: 'fund' }],
  }),
  read: (escrow) => escrow.validate(),
  set: (escrow) => escrow.set(stateField, argument).save(),
  release(escrow) {
    expect(escrow, 'release', 'locked');
    escrow.transactions.push({ hash: argument, type: 'release' });
    return escrow.set({ [stateField]: 'released', releasedAt: now, releaseTransactionHash: argument }).save();
  },
  /** The expiry job. It also ends an escrow that was never funded. */
  async expire() {
    const { modifiedCount } = await Escrow.updateMany({ delivery: id, status: { $in: ['pending', 'locked'] } }, { status: 'expired', expiredAt: now, flaggedAt: now });
    if (modifiedCount > 0 && (await Delivery.findById(id)).status !== 'completed') await saveDelivery({ status: 'cancelled' });
  },

  adminRelease: (escrow) => asAdmin(escrow, { status: 'released', releasedAt: now }, 'completed'),
  adminRefund: (escrow) => asAdmin(escrow, { status: 'refunded', refundedAt: now }, 'cancelled'),
  adminKeepLocked: (escrow) => asAdmin(escrow, { status: 'locked', expiresAt: tomorrow }),
  adminLockAgain: (escrow) => asAdmin(escrow, { status: 'locked', lockedAt: now, expiresAt: tomorrow, expiredAt: undefined, flaggedAt: undefined }, 'funded'),
  adminCancelExpired: (escrow) => asAdmin(escrow, { status: 'resolved' }, 'cancelled'),

  /** Under `optimisticConcurrency`. The argument is a URL that releases the escrow between the read and the saves. */
  async refundStaleCopy(escrow) {
    const delivery = await Delivery.findById(id);
    const body = JSON.stringify({ escrowId: escrow.id, transactionHash: `release-${id}` });
    await (await fetch(argument, { method: 'POST', headers: { 'Content-Type': 'application/json' }, body })).text();
    const saves = await Promise.allSettled([escrow.set('status', 'refunded').save(), delivery.set('status', 'cancelled').save()]);
    throw new Error(saves.map((save) => save.reason?.name ?? 'saved').join(' '));
  },
};

await mongoose.connect(uri);
try {
  await Promise.all(Object.values(all).map((model) => model.init()));
  const result = await steps[step](await Escrow.findOne({ delivery: id }));
  const escrow = await Escrow.findOne({ delivery: id });
  const known = Object.keys(Escrow.schema.paths).map((path) => [path, escrow?.get(path)]);
  console.log(JSON.stringify(typeof result === 'number' ? result : { ...Object.fromEntries(known), state: escrow?.[stateField] }));
} catch (error) {
  console.log(JSON.stringify({ error: error.message }));
} finally {
  await mongoose.disconnect();
}
