-- For wrk, with one thread. Arguments: `submit PREFIX`, or `get FILE` with a path on each line.

local count, prefix, reads = 0, nil, {}

function init(args)
  if args[1] == "submit" then
    prefix = args[2]
    wrk.headers["Content-Type"] = "application/json"
  else
    for path in io.lines(args[2]) do
      reads[#reads + 1] = wrk.format("GET", path)
    end
  end
end

function request()
  count = count + 1
  if not prefix then
    return reads[count % #reads + 1]
  end
  local word = prefix .. "-" .. count
  wrk.headers["Idempotency-Key"] = word
  return wrk.format("POST", "/v1/jobs", nil, '{"command": ["echo", "' .. word .. '"]}')
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"answered": %d, "failed": %d, "seconds": %f, "p50_ms": %f, "p99_ms": %f}',
    summary.requests - errors.status,
    errors.status + errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3
  ))
end
