// The collections as each generation of the Node backend declares them: field types, defaults and indexes.
import mongoose from 'mongoose';

const { Schema } = mongoose;
const { ObjectId, Mixed } = Schema.Types;
const oneOf = (/** @type {string} */ names) => ({ type: String, enum: names.split(' '), default: names.split(' ')[0] });
const typed = (/** @type {unknown} */ type, /** @type {string} */ names) => Object.fromEntries(names.split(' ').map((name) => [name, type]));

/** @param {'older' | 'newest'} generation @param {boolean} isAdapted Whether its schemas are changed as docs/cut-over.md says. */
export function models(generation, isAdapted) {
  const options = { timestamps: true, optimisticConcurrency: isAdapted };
  const state = oneOf('pending locked released refunded disputed expired resolved');
  const transaction = new Schema({
    hash: { type: String, required: true },
    type: { type: String, enum: ['fund', 'release', 'refund'], required: true },
    ledger: Number,
    recordedAt: { type: Date, default: Date.now },
  }, { _id: false });
  const common = {
    delivery: { type: ObjectId, required: true },
    contractId: String,
    amount: { type: Number, required: true },
    transactions: [transaction],
    ...typed(Date, 'lockedAt releasedAt refundedAt'),
  };
  const older = new Schema({ ...common, lockStatus: state, asset: { type: String, required: true }, fundedBy: String }, options);
  const newest = new Schema({
    ...common,
    status: state,
    assetCode: { type: String, required: true, uppercase: true, maxlength: 12 },
    ...typed(String, 'assetIssuer payerAddress lockTransactionHash releaseTransactionHash resolvedBy resolutionNotes'),
    ...typed(Date, 'expiresAt expiredAt flaggedAt resolvedAt'),
  }, options)
    .index({ delivery: 1 }, { unique: true })
    .index({ status: 1 })
    .index({ expiresAt: 1 })
    .index({ 'transactions.hash': 1 }, { unique: true, sparse: true });
  if (!isAdapted) newest.index({ contractId: 1 }, { unique: true, sparse: true });

  const delivery = new Schema({
    ...typed(String, 'userId driverId'),
    ...typed(ObjectId, 'sender recipient'),
    status: oneOf('pending funded assigned in_progress completed cancelled'),
    escrowAmount: Number,
    escrowAsset: { type: typed(String, 'code issuer'), default: { code: 'XLM' } },
    fundBy: Date,
    proofOfDelivery: Mixed,
    isDeleted: { type: Boolean, default: false },
    deletedAt: { type: Date, default: null },
  }, { ...options, strict: false })
    .index({ status: 1, createdAt: -1 })
    .index({ driver: 1, createdAt: -1 })
    .index({ driverId: 1 }, { sparse: true });

  const dispute = new Schema({
    deliveryId: { type: String, required: true, index: true },
    status: oneOf('open under_review resolved rejected'),
    ...typed(String, 'resolution resolutionNotes'),
    resolvedAt: Date,
  }, options).index({ deliveryId: 1, status: 1 });

  const user = new Schema({
    role: oneOf('user driver admin enterprise'),
    status: oneOf('active suspended banned'),
    isActive: { type: Boolean, default: true },
    isDeleted: { type: Boolean, default: false },
    walletAddress: { type: String, unique: true, sparse: true },
  }, options);

  const schemas = { Escrow: { older, newest }[generation], Delivery: delivery, Dispute: dispute, User: user };
  return Object.fromEntries(Object.entries(schemas).map(([name, schema]) => [name, mongoose.model(name, schema)]));
}
