// Stands in for one generation of the Node backend, through real Mongoose.
// Usage: node backend.js older|newest MONGODB_URI STEP DELIVERY_ID [ARGUMENT]. Prints the escrow afterwards.
import mongoose from 'mongoose';

const [generation, uri, step, delivery, argument] = process.argv.slice(2);
const { Schema } = mongoose;

const state = { type: String, enum: ['pending', 'locked', 'released', 'refunded', 'disputed', 'expired', 'resolved'], default: 'pending' };
const transaction = new Schema({
  hash: { type: String, required: true },
  type: { type: String, enum: ['fund', 'release', 'refund'], required: true },
  ledger: Number,
  recordedAt: { type: Date, default: Date.now },
}, { _id: false });
const common = {
  delivery: { type: Schema.Types.ObjectId, required: true },
  contractId: String,
  amount: { type: Number, required: true },
  transactions: [transaction],
  lockedAt: Date,
  releasedAt: Date,
};

const older = new Schema({ ...common, lockStatus: state, asset: { type: String, required: true }, fundedBy: String }, { timestamps: true });
const newest = new Schema({
  ...common,
  status: state,
  assetCode: { type: String, required: true, uppercase: true, maxlength: 12 },
  assetIssuer: String,
  payerAddress: String,
  lockTransactionHash: String,
  releaseTransactionHash: String,
  expiresAt: Date,
}, { timestamps: true })
  .index({ delivery: 1 }, { unique: true })
  .index({ contractId: 1 }, { unique: true, sparse: true })
  .index({ 'transactions.hash': 1 }, { unique: true, sparse: true });

const schema = { older, newest }[generation];
const stateField = generation === 'older' ? 'lockStatus' : 'status';
const Escrow = mongoose.model('Escrow', schema);

/** Each schema drops the other generation's fields. @type {Record<string, (escrow: any) => Promise<unknown>>} */
const steps = {
  fund: () => Escrow.create({
    delivery, contractId: `C-${delivery}`, amount: 100, asset: 'XLM', assetCode: 'XLM', [stateField]: 'locked',
    lockedAt: new Date(), lockTransactionHash: argument, transactions: [{ hash: argument, type: 'fund' }],
  }),
  read: (escrow) => escrow.validate(),
  set: (escrow) => escrow.set(stateField, argument).save(),
  release(escrow) {
    if (escrow[stateField] !== 'locked') throw new Error(`cannot release from ${escrow[stateField]}`);
    escrow.transactions.push({ hash: argument, type: 'release' });
    return escrow.set({ [stateField]: 'released', releasedAt: new Date(), releaseTransactionHash: argument }).save();
  },
};

await mongoose.connect(uri);
try {
  await Escrow.init();
  await steps[step](await Escrow.findOne({ delivery }));
  const escrow = await Escrow.findOne({ delivery });
  const known = Object.keys(schema.paths).map((path) => [path, escrow.get(path)]);
  console.log(JSON.stringify({ ...Object.fromEntries(known), state: escrow[stateField] }));
} catch (error) {
  console.log(JSON.stringify({ error: error.message }));
} finally {
  await mongoose.disconnect();
}
