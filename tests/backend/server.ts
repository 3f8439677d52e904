// Stands in for the Node backend's HTTP side, with the lines that docs/cut-over.md adds to it.
// The tests compile it beside the guide's receiver, and take those lines out for the backend as it was.
// Usage: node server.js older|newest [adapted], beside a .env.
import express, { type Request, type RequestHandler } from 'express';
import mongoose from 'mongoose';
import { escrowWebhook } from './escrowWebhook';
import { models } from './models';

interface AuthenticatedRequest extends Request {
  user?: { id: string; role: string };
}

interface CreateDeliveryInput {
  escrowAmount: number;
  escrowAsset?: { code: string };
  userId?: string;
}

process.loadEnvFile();
const generation = process.argv[2] === 'older' ? 'older' : 'newest';
const stateField = generation === 'older' ? 'lockStatus' : 'status';
models(generation, process.argv[3] === 'adapted');
const Delivery = mongoose.model('Delivery');

enum DeliveryStatus {
  PENDING = 'pending',
  FUNDED = 'funded',
  ASSIGNED = 'assigned',
}

enum UserRole {
  ADMIN = 'admin',
}

/** Creates the document, or changes it if it has an `_id` already. Each schema drops the other generation's fields. */
async function save(name: string, { _id, ...fields }: Record<string, unknown>) {
  const Model = mongoose.model(name);
  return (_id ? await Model.findById(_id) : new Model()).set(fields).save();
}

function answer(status: number, work: (req: Request) => Promise<unknown>): RequestHandler {
  return (req, res, next) => work(req).then((data) => res.status(status).json({ success: true, data }), next);
}

/** It takes a token's word, since no test is about the backend's signatures. */
const authenticate: RequestHandler = (req: AuthenticatedRequest, res, next) => {
  const claims = req.headers.authorization?.split('.')[1];
  if (!claims) return res.sendStatus(401);
  const { userId, role } = JSON.parse(Buffer.from(claims, 'base64url').toString());
  req.user = { id: userId, role };
  next();
};

function requireRole(role: UserRole): RequestHandler {
  return (req: AuthenticatedRequest, res, next) => {
    if (req.user?.role !== role) return res.sendStatus(403);
    next();
  };
}

function changeDelivery(fields: object): RequestHandler {
  return answer(200, (req) => save('Delivery', { ...req.body, ...fields, _id: req.params.id }));
}

const router = express.Router();
router.patch(['/:id', '/:id/archive', '/:id/restore'], authenticate, requireRole(UserRole.ADMIN));
router.patch('/:id', changeDelivery({}));
router.patch('/:id/archive', changeDelivery({ isDeleted: true }));
router.patch('/:id/restore', changeDelivery({ isDeleted: false }));
router.post(
  '/',
  authenticate,
  answer(201, (req) => {
    const input: CreateDeliveryInput = {
      escrowAmount: req.body.escrowAmount,
      escrowAsset: req.body.escrowAsset,
      userId: (req as AuthenticatedRequest).user?.id,
    };
    return save('Delivery', { ...input });
  }),
);

/** Fails unless the escrow is locked, as the backend's does. */
async function assignDriver(deliveryId: string, driverId: string) {
  const delivery = await Delivery.findById(deliveryId).orFail();
  if (delivery.status === DeliveryStatus.PENDING) return delivery.set({ driverId }).save();
  await mongoose.model('Escrow').findOne({ delivery: deliveryId, [stateField]: 'locked' }).orFail();
  return delivery.set({ driverId, status: DeliveryStatus.ASSIGNED }).save();
}

/** One run of the backend's sweep, in which this driver is the nearest to every order. */
async function sweep(driverId: string) {
  const paidWithDriver = { status: DeliveryStatus.FUNDED, driverId: { $nin: [null, ''] } };
  await Delivery.updateMany(paidWithDriver, { status: DeliveryStatus.ASSIGNED, $inc: { __v: 1 } });
  const candidates = await Delivery.find({
    status: { $in: [DeliveryStatus.PENDING, DeliveryStatus.FUNDED] },
    driverId: null,
  });
  for (const delivery of candidates) await assignDriver(delivery.id, driverId);
}

const escrowRepository = {
  findByDeliveryId: (delivery: unknown) => mongoose.model('Escrow').findOne({ delivery }),
};

const escrows = express.Router();
escrows.post('/fund', answer(201, async ({ body }) => {
  const delivery = await save('Delivery', { _id: body.deliveryId, status: 'funded' });
  let escrow = await escrowRepository.findByDeliveryId(delivery._id);
  return save('Escrow', {
    _id: escrow?._id,
    delivery: body.deliveryId, contractId: body.contractId, amount: body.amount, [stateField]: 'locked', lockedAt: new Date(),
    asset: body.asset, assetCode: body.asset, transactions: [{ hash: body.transactionHash, type: 'fund' }],
  });
}));
for (const [type, state, status] of [['release', 'released', 'completed'], ['refund', 'refunded', 'cancelled']]) {
  escrows.post(`/${type}`, answer(200, async ({ body }) => {
    const escrow = await mongoose.model('Escrow').findOne({ _id: body.escrowId, [stateField]: 'locked' }).orFail();
    escrow.transactions.push({ hash: body.transactionHash, type });
    await save('Delivery', { _id: escrow.delivery, status });
    return escrow.set({ [stateField]: state, [`${state}At`]: new Date() }).save();
  }));
}

// These only say that they were reached. They are mounted as the backend's are, so the same spellings reach them.
const reached = answer(200, async (req) => ({ reached: req.route.path, from: req.headers['x-forwarded-for'] }));
escrows.post('/sync', reached).get('/delivery/:id', reached);
const api = express.Router()
  .use('/v1/deliveries', router)
  .use('/v1/escrow', escrows)
  .use('/v1/admin/escrows', express.Router().patch('/:id/resolve', reached).post('/:id/expired/retry', reached))
  .use('/v1/disputes', express.Router().patch('/:id/resolve', reached))
  .use('/v1/indexer', express.Router().post('/escrows/sync/:kind', reached).get('/escrows/:id', reached));

const app = express();
app.use(escrowWebhook(process.env.WEBHOOK_SECRET));
app.use(express.json());
app.use('/api', api);
// What the backend's other routes and jobs write.
app.post('/save/:model', answer(200, (req) => save(req.params.model, req.body)));
app.post('/assign', answer(200, ({ body }) => assignDriver(body.deliveryId, body.driverId)));
app.post('/sweep', answer(200, ({ body }) => sweep(body.driverId)));

void mongoose.connect(process.env.MONGODB_URI ?? '').then(async () => {
  await Promise.all(Object.values(mongoose.models).map((model) => model.init()));
  app.listen(Number(process.env.PORT), '127.0.0.1');
});
