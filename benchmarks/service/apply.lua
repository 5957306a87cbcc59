-- For wrk: one score a request.
wrk.method, wrk.body, wrk.headers["Content-Type"] = "POST", '{"score":0.8}', "application/json"
