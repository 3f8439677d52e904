// The journey: get a call from the service, sign and submit it, and watch the escrow change.
// The page stores nothing. The contract takes a delivery's number once, so it cannot be paid twice.
import { explain } from './advice.js';
import { signAndSend } from './chain.js';
import { type Call, type Escrow, EscrowService, pause } from './escrow.js';
import type { Order } from './shop.js';
import { priceOf, type Screen, show } from './view.js';
import * as wallet from './wallet.js';

/** After each step, the escrow is read this often and this many times. */
const WATCH_PAUSE_MS = 2000;
const WATCH_READS = 30;

export class Checkout {
  private readonly service: EscrowService;
  private readonly checkAgain = { label: 'Check again', run: () => this.resume() };
  private escrow: Escrow | undefined;
  private done: Screen['done'] = 0;
  private watching = new AbortController();
  /** Whether the chain has a transaction that the service has not shown yet. */
  private isAhead = false;

  constructor(private readonly order: Order) {
    this.service = new EscrowService(order.serviceUrl, order.token);
  }

  /** Carries on from wherever the last visit ended. */
  resume(): void {
    void this.run(async () => this.update(await this.service.find(this.order.deliveryId)));
  }

  private async pay(): Promise<void> {
    const { deliveryId, amount, asset } = this.order;
    const payer = await wallet.getAddress('payer');
    const recipient = await wallet.getAddress('recipient');

    // With the amount and asset, the service refuses if the page shows an old price.
    await this.carryOut(await this.service.prepare({ deliveryId, payer, recipient, amount, asset }));
  }

  private async release(escrow: Escrow): Promise<void> {
    await this.carryOut(await this.service.askToRelease(escrow._id));
  }

  private async carryOut(call: Call): Promise<void> {
    const outcome = await signAndSend(call, this.order.rpcUrl, wallet.signTransaction);
    this.isAhead = outcome === 'done';
    this.offer();
  }

  private async run(step: () => Promise<void>): Promise<void> {
    this.watching.abort();
    this.watching = new AbortController();
    this.show(this.done, { text: 'One moment…' });

    try {
      await step();
    } catch (error) {
      this.show(this.done, { text: 'This did not finish.', problem: explain(error), action: this.checkAgain });
    }
    await this.watch(this.watching.signal);
  }

  /** Also after a failure, because another tab may have got there first. */
  private async watch(signal: AbortSignal): Promise<void> {
    for (let read = 0; read < WATCH_READS; read++) {
      await pause(WATCH_PAUSE_MS);
      if (signal.aborted) return;

      const escrow = await this.service.find(this.order.deliveryId).catch(() => undefined);
      if (signal.aborted) return;
      if (escrow && statusOf(escrow) !== statusOf(this.escrow)) return this.update(escrow);
    }

    if (this.isAhead) {
      const text = 'The network has your transaction, and we have not recorded it yet.';
      this.show(this.done, { text, action: this.checkAgain });
    }
  }

  private update(escrow: Escrow | undefined): void {
    if (statusOf(escrow) !== statusOf(this.escrow)) this.isAhead = false;
    this.escrow = escrow;
    this.offer();
  }

  private offer(): void {
    const { escrow } = this;
    if (this.isAhead) {
      this.show(this.done, { text: 'The network has your transaction. You can close this tab.' });
    } else if (!escrow || escrow.lockStatus === 'pending') {
      const action = { label: `Pay ${priceOf(this.order)}`, run: () => this.run(() => this.pay()) };
      this.show(0, { text: 'Pay now, and a driver will be on the way.', action });
    } else if (escrow.lockStatus === 'locked') {
      const action = { label: 'Release the payment', run: () => this.run(() => this.release(escrow)) };
      this.show(2, { text: 'Your payment is held in escrow. Release it when your parcel has arrived.', action });
    } else if (escrow.lockStatus === 'released') {
      this.show(3, { text: 'The driver has been paid. Thank you!' });
    } else {
      this.show(2, { text: `This payment is ${escrow.lockStatus}.` });
    }
  }

  private show(done: Screen['done'], screen: Omit<Screen, 'done'>): void {
    this.done = done;
    show({ done, ...screen });
  }
}

const statusOf = (escrow: Escrow | undefined) => escrow?.lockStatus ?? 'pending';
