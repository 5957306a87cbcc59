-- For wrk: one event a request. Predictions alternate with the outcomes of earlier ones.
local count, prefix, headers = 0, "", {["Content-Type"] = "application/json"}
local scores, delay, keyed = {}, 500, false

function init(arguments)
  prefix, keyed = arguments[1], arguments[2] == "keyed"
end

function request()
  count = count + 1
  local number, body = math.floor(count / 2), nil
  if count % 2 == 0 or number <= delay then
    local id = count % 2 == 0 and number or -count
    scores[id] = math.random()
    body = count % 2 == 0
      and string.format('{"model":"m0","id":"%s-%d","score":%.6f}', prefix, id, scores[id])
      or string.format('{"model":"m0","score":0.5,"outcome":%d}', math.random(0, 1))
  else
    local id = number - delay
    body = string.format('{"model":"m0","id":"%s-%d","outcome":%d}', prefix, id, math.random() < scores[id] and 1 or 0)
    scores[id] = nil
  end
  headers["Idempotency-Key"] = keyed and prefix .. count or nil
  return wrk.format("POST", nil, headers, body)
end
