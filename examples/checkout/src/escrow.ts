// The calls to the service. Every request and reply has its type from docs/openapi.json.
import type { components, operations } from './openapi.js';

type Schemas = components['schemas'];
type Json<Message> = Message extends { content: { 'application/json': infer Body } } ? Body : never;
type Responses<Name extends keyof operations> = operations[Name]['responses'];
type Success<Name extends keyof operations> = Json<Responses<Name>[keyof Responses<Name> & (200 | 201 | 202)]>;

type Answer<Body> = (Body & { success: true; message: string }) | (Schemas['ErrorReply'] & { success: false });

export type Escrow = Schemas['Escrow'];
export type ErrorCode = Schemas['ErrorCode'];
export type Funding = Json<operations['fund']['requestBody']>;
export type Release = Json<operations['release']['requestBody']>;

/** For how long one request is repeated, before the customer is asked whether to go on. */
const PATIENCE_MS = 60_000;
const TIMEOUT_MS = 20_000;
const PAUSE_WITHOUT_REPLY_MS = 2000;

/** The service said no, and repeating will not change that. */
export class Refusal extends Error {
  constructor(readonly reply: Schemas['ErrorReply']) {
    super(reply.message);
  }
}

export const isRefusal = (error: unknown, code: ErrorCode) => error instanceof Refusal && error.reply.code === code;

interface Options {
  body?: Funding | Release;
  headers?: Record<string, string>;
  /** Whether a 202 is repeated too. */
  polls?: boolean;
}

export class EscrowService {
  constructor(
    private readonly url: string,
    private readonly token: string,
  ) {}

  async find(deliveryId: string): Promise<Escrow | undefined> {
    try {
      return (await this.send<'getEscrowByDelivery'>(`delivery/${deliveryId}`)).data;
    } catch (error) {
      if (isRefusal(error, 'escrow_not_found')) return undefined;
      throw error;
    }
  }

  /** Throws the refusal that the payment would meet. */
  async askFirst(action: 'fund' | 'release', body: Funding | Release): Promise<void> {
    await this.send(`${action}?dryRun=true`, { body });
  }

  /** Once this returns, the service finishes the funding whether or not the page stays open. */
  async reportFunding(body: Funding): Promise<void> {
    await this.send('fund', { body, headers: { Prefer: 'respond-async' } });
  }

  async awaitFunding(body: Funding): Promise<Escrow> {
    const { data } = await this.send<'fund'>('fund', { body, headers: { Prefer: 'respond-async' }, polls: true });
    if ('escrow' in data) return data.escrow;
    throw new Error('The funding is still waiting');
  }

  async reportRelease(body: Release): Promise<Escrow> {
    return (await this.send<'release'>('release', { body })).data.escrow;
  }

  /** Sends the same request again while there is no reply, or the reply has Retry-After. */
  private async send<Name extends keyof operations>(path: string, options: Options = {}): Promise<Success<Name>> {
    const deadline = Date.now() + PATIENCE_MS;
    for (;;) {
      const reply = await this.sendOnce<Success<Name>>(path, options).catch(() => undefined);
      if (reply?.body.success && !(options.polls && reply.status === 202)) return reply.body;
      if (reply?.body.success === false && !reply.retryAfter) throw new Refusal(reply.body);

      const pause = Number(reply?.retryAfter) * 1000 || PAUSE_WITHOUT_REPLY_MS;
      if (Date.now() + pause > deadline) throw new Error(reply?.body.message ?? 'The service did not answer');
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }

  private async sendOnce<Body>(path: string, { body, headers }: Options) {
    const reply = await fetch(`${this.url}/api/v1/escrow/${path}`, {
      method: body ? 'POST' : 'GET',
      headers: { Authorization: `Bearer ${this.token}`, 'Content-Type': 'application/json', ...headers },
      body: body ? JSON.stringify(body) : null,
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    const answer: Answer<Body> = await reply.json();
    return { status: reply.status, retryAfter: reply.headers.get('Retry-After'), body: answer };
  }
}
