-- wrk script, for one thread.
-- Arguments: release|burst|proved|proved-burst|fund|read, first escrow, how many, file for the ids answered 200.
-- A burst makes exactly that many releases, and ends with the last reply. The others last as long as wrk is told.
local ffi = require("ffi")
ffi.cdef("typedef struct { long seconds, nanoseconds; } instant; int clock_gettime(int, instant *); int getpid(); int kill(int, int);")
local MONOTONIC, SIGINT = 1, 2

local kind, first, count, answered, burst_began, is_burst, is_proved
local burst_replies = 0
local shed = {} -- Escrows whose request got a 503, to be asked for again.
local clock = ffi.new("instant")
sent, unknown_outcomes = 0, 0
-- How many replies had each status and took each number of milliseconds. wrk cannot hand nested tables to `done`.
replies = {}
local PER_STATUS = 1e6

local function milliseconds()
  ffi.C.clock_gettime(MONOTONIC, clock)
  return tonumber(clock.seconds) * 1e3 + tonumber(clock.nanoseconds) / 1e6
end

function init(args)
  kind, first, count, answered = args[1], tonumber(args[2]), tonumber(args[3]), io.open(args[4], "w")
  is_burst, is_proved = kind:find("burst"), kind:find("proved")
  answered:setvbuf("full", 1048576)
  math.randomseed(first + 1)
  wrk.headers["Content-Type"] = "application/json"
end

local function word() return bit.tohex(math.random(0, 0x7fffffff) * 2) end

function request()
  if is_burst then
    -- wrk only checks the first request. An empty one leaves its connection idle.
    if sent == 1 then burst_began = milliseconds() end
    if sent > count then return "" end
  end
  local number = table.remove(shed)
  if not number then
    number = first + (kind == "read" and sent % count or sent)
    sent = sent + 1
  end
  local id = string.format("e5c0%020x", number)
  -- The reply repeats it, which is the only way to time each status apart.
  wrk.headers["X-Request-Id"] = string.format("%d@%d", number, milliseconds())
  if kind == "read" then return wrk.format("GET", "/api/v1/escrow/" .. id) end
  local hash = word() .. word() .. word() .. word() .. word() .. word() .. word() .. word()
  if kind == "fund" then
    local terms = '","createDelivery":{},"contractId":"CBENCH","amount":1000,"asset":"XLM","transactionHash":"'
    return wrk.format("POST", "/api/v1/escrow/fund", nil, '{"deliveryId":"' .. string.format("f00d%020x", number) .. terms .. hash .. '"}')
  end
  -- The mock Stellar node takes a hash for the number of the escrow that it releases.
  local evidence = is_proved and string.format('%064x"', number + 1) or hash .. '","ledger":12345'
  local body = '{"escrowId":"' .. id .. '","transactionHash":"' .. evidence .. '}'
  return wrk.format("POST", "/api/v1/escrow/release", nil, body)
end

function response(status, headers, body)
  -- The baseline repeats no id.
  local number, began = (headers["x-request-id"] or ""):match("(%d+)@(%d+)")
  local took = began and math.floor(milliseconds() - began) or 0
  local key = status * PER_STATUS + took
  replies[key] = (replies[key] or 0) + 1
  if is_burst then
    burst_replies = burst_replies + 1
    if burst_replies == count then
      burst_seconds = (milliseconds() - burst_began) / 1e3
      ffi.C.kill(ffi.C.getpid(), SIGINT)
    end
  elseif status == 503 then
    table.insert(shed, tonumber(number))
  end
  if status == 500 and body:find('"outcome_unknown"', 1, true) then unknown_outcomes = unknown_outcomes + 1 end
  if status == 200 and kind ~= "read" then answered:write(body:match('"_id":"(e5c0%x+)"'), "\n") end
end

local thread
function setup(only) thread = only end

local function json(values)
  if type(values) ~= "table" then return tostring(values) end
  local fields = {}
  for name, value in pairs(values) do fields[#fields + 1] = string.format('"%s":%s', name, json(value)) end
  return "{" .. table.concat(fields, ",") .. "}"
end

function done(summary, latency)
  local errors, latencies = summary.errors, {}
  for key, times in pairs(thread:get("replies")) do
    local status = math.floor(key / PER_STATUS)
    latencies[status] = latencies[status] or {}
    latencies[status][key % PER_STATUS] = times
  end
  io.write("\n", json({
    seconds = thread:get("burst_seconds") or summary.duration / 1e6,
    p50 = latency:percentile(50) / 1e3, p99 = latency:percentile(99) / 1e3,
    socketErrors = errors.connect + errors.read + errors.write + errors.timeout,
    sent = thread:get("sent"), unknownOutcomes = thread:get("unknown_outcomes"), latencies = latencies,
  }), "\n")
end
