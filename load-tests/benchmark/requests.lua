-- wrk script, for one thread. Arguments: release|proved|fund|read, first escrow, how many, file for the ids answered 200.
local kind, first, count, answered
local sent = 0
local shed = {} -- Escrows whose request got a 503, to be asked for again.
statuses = {}

function init(args)
  kind, first, count, answered = args[1], tonumber(args[2]), tonumber(args[3]), io.open(args[4], "w")
  answered:setvbuf("full", 1048576)
  math.randomseed(first + 1)
  wrk.headers["Content-Type"] = "application/json"
end

local function word() return bit.tohex(math.random(0, 0x7fffffff) * 2) end

function request()
  local number = table.remove(shed)
  if not number then
    number = first + (kind == "read" and sent % count or sent)
    sent = sent + 1
  end
  local id = string.format("e5c0%020x", number)
  wrk.headers["X-Request-Id"] = tostring(number)
  if kind == "read" then return wrk.format("GET", "/api/v1/escrow/" .. id) end
  local hash = word() .. word() .. word() .. word() .. word() .. word() .. word() .. word()
  if kind == "fund" then
    local terms = '","createDelivery":{},"contractId":"CBENCH","amount":1000,"asset":"XLM","transactionHash":"'
    return wrk.format("POST", "/api/v1/escrow/fund", nil, '{"deliveryId":"' .. string.format("f00d%020x", number) .. terms .. hash .. '"}')
  end
  -- The mock Stellar node takes a hash for the number of the escrow that it releases.
  local evidence = kind == "proved" and string.format('%064x"', number + 1) or hash .. '","ledger":12345'
  local body = '{"escrowId":"' .. id .. '","transactionHash":"' .. evidence .. '}'
  return wrk.format("POST", "/api/v1/escrow/release", nil, body)
end

function response(status, headers, body)
  statuses[status] = (statuses[status] or 0) + 1
  if status == 503 then table.insert(shed, tonumber(headers["x-request-id"])) end
  if status == 200 and kind ~= "read" then answered:write(body:match('"_id":"(e5c0%x+)"'), "\n") end
end

local thread
function setup(only) thread = only end

function done(summary, latency)
  local counts = {}
  for status, times in pairs(thread:get("statuses")) do
    counts[#counts + 1] = string.format('"%d":%d', status, times)
  end
  local errors = summary.errors
  io.write(string.format(
    '\n{"seconds":%f,"p50":%f,"p99":%f,"socketErrors":%d,"statuses":{%s}}\n',
    summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.timeout, table.concat(counts, ",")))
end
