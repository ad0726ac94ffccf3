-- A derived metric: the mean of the sensor `heat`, so that one spike moves no work.
input = "heat"
window = "5s"

function derive(values, times)
  return mean(values)
end
