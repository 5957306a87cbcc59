# The one source of the alert rules: Compose mounts this file and the Helm chart wraps it.
#
# critical: production is getting wrong probabilities, or events are refused, and only a person can mend it.
# warning:  it can wait for working hours.
# info:     nothing is wrong, but people may want to know.
#
# A model's series move between workers. So its rules keep no instance label, take the max over workers,
# and look back five minutes to bridge a takeover or a restart. Each `for` of a fault is longer than that.
groups:
  - name: calibwatch-models
    rules:
      # Once firing, it holds until the alarm clears, so that a quiet night does not resolve it.
      - alert: CalibwatchMapInvalid
        expr: |
          max by (job, namespace, model, model_version) (last_over_time(calibwatch_drift_alarm[5m])) == 1
          and on (job, namespace, model, model_version) (
            last_over_time(calibwatch_calibrator_pinned[5m]) == 1
            or last_over_time(calibwatch_calibrator_awaiting_approval[5m]) == 1
            or max by (job, namespace, model, model_version) (max_over_time(calibwatch_judged_pairs_total[1h]))
              - min by (job, namespace, model, model_version) (min_over_time(calibwatch_judged_pairs_total[1h]))
              > 50000
              unless on (job, namespace, model, model_version) last_over_time(calibwatch_map_being_confirmed[5m]) == 1
            or ALERTS{alertname="CalibwatchMapInvalid", alertstate="firing"}
          )
          unless on (job, namespace, model, model_version) last_over_time(calibwatch_retrain_needed[5m]) == 1
          unless on (job, namespace, model, model_version) last_over_time(calibwatch_refit_not_helping[5m]) == 1
        for: 1h
        labels:
          severity: critical
        annotations:
          summary: The calibrator has been wrong for an hour, and no refit is replacing it.
          runbook: docs/alerts.md#calibwatchmapinvalid

      - alert: CalibwatchRefitSlow
        expr: |
          max by (job, namespace, model, model_version) (last_over_time(calibwatch_drift_alarm[5m])) == 1
          unless on (job, namespace, model, model_version) ALERTS{
            alertname=~"Calibwatch(MapInvalid|RefitNotHelping|RetrainNeeded)", alertstate="firing"
          }
          unless on (job, namespace, model, model_version) last_over_time(calibwatch_map_being_confirmed[5m]) == 1
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: The calibrator has been wrong for six hours, and nothing has replaced it.
          runbook: docs/alerts.md#calibwatchrefitslow

      - alert: CalibwatchRefitNotHelping
        expr: |
          max by (job, namespace, model, model_version) (last_over_time(calibwatch_refit_not_helping[5m])) == 1
          unless on (job, namespace, model, model_version) last_over_time(calibwatch_retrain_needed[5m]) == 1
        for: 30m
        labels:
          severity: critical
        annotations:
          summary: The calibrator is wrong, and refits have not mended it.
          runbook: docs/alerts.md#calibwatchrefitnothelping

      - alert: CalibwatchRetrainNeeded
        expr: max by (job, namespace, model, model_version) (last_over_time(calibwatch_retrain_needed[5m])) == 1
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: The model no longer ranks cases as it did, which no calibrator can mend.
          runbook: docs/alerts.md#calibwatchretrainneeded

      - alert: CalibwatchApprovalWaiting
        expr: |
          max by (job, namespace, model, model_version) (
            last_over_time(calibwatch_calibrator_awaiting_approval[5m])
          ) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A better calibrator is waiting for approval.
          runbook: docs/alerts.md#calibwatchapprovalwaiting

      # One alert lasts until the map has stood for an hour, however many versions a wandering model makes.
      - alert: CalibwatchMapChanged
        expr: |
          time() - max by (job, namespace, model, model_version) (
            last_over_time(calibwatch_calibrator_changed_timestamp_seconds[5m])
          ) < 3600
          and on (job, namespace, model, model_version) last_over_time(calibwatch_calibrator_version[5m]) > 0
        for: 1m
        labels:
          severity: info
        annotations:
          summary: The calibrator has changed within the last hour.
          runbook: docs/alerts.md#calibwatchmapchanged

      - alert: CalibwatchRefitsLost
        expr: max by (job, namespace, model, model_version) (increase(calibwatch_fallbacks_total[1h])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Refitted maps did clearly worse than the base map, which is served again.
          runbook: docs/alerts.md#calibwatchrefitslost

      - alert: CalibwatchSegmentDrifting
        expr: |
          max by (job, namespace, model, model_version, segment) (
            last_over_time(calibwatch_segment_drift_alarm[5m])
          ) == 1
          unless on (job, namespace, model, model_version) last_over_time(calibwatch_drift_alarm[5m]) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The calibrator is wrong for one segment, though not overall.
          runbook: docs/alerts.md#calibwatchsegmentdrifting

      # On a horizon of an hour or so, a warning ends in a refit or is withdrawn before anyone need hear of it.
      - alert: CalibwatchEarlyWarning
        expr: max by (job, namespace, model, model_version) (last_over_time(calibwatch_early_warning[5m])) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Recent predictions have more or fewer positives than are due by now. Their labels have not settled.
          runbook: docs/alerts.md#calibwatchearlywarning

      - alert: CalibwatchLabelsStalled
        expr: max by (job, namespace, model, model_version) (last_over_time(calibwatch_labels_stalled[5m])) == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Outcomes have stopped arriving, so drift would go unseen.
          runbook: docs/alerts.md#calibwatchlabelsstalled

      - alert: CalibwatchLabelsUnusable
        expr: |
          max by (job, namespace, model, model_version, setting) (
            last_over_time(calibwatch_cannot_judge{cause="labels_missing"}[5m])
          ) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Too many outcomes never arrive to judge the model, until a setting says why.
          runbook: docs/alerts.md#calibwatchlabelsunusable

      # The counters carry on at the model's next owner, so growth is taken across workers, not per worker.
      - alert: CalibwatchEventsRejected
        expr: |
          (
            max by (job, namespace, model) (max_over_time(calibwatch_events_total{fate="rejected"}[15m]))
            - min by (job, namespace, model) (min_over_time(calibwatch_events_total{fate="rejected"}[15m]))
          ) / (
            max by (job, namespace, model) (max_over_time(calibwatch_events_received_total[15m]))
            - min by (job, namespace, model) (min_over_time(calibwatch_events_received_total[15m]))
          ) > 0.01
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: More than 1% of the model's events are being rejected.
          runbook: docs/alerts.md#calibwatcheventsrejected

  - name: calibwatch-service
    rules:
      # What cannot be read has no model to be counted under.
      - alert: CalibwatchInputRejected
        expr: |
          sum by (job, namespace) (rate(calibwatch_rejected_events_total[15m]))
            > 0.01 * sum by (job, namespace) (rate(calibwatch_ingested_events_total[15m]))
          unless on (job, namespace) ALERTS{alertname="CalibwatchEventsRejected"}
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: More than 1% of all input is being rejected, and no one model accounts for it.
          runbook: docs/alerts.md#calibwatchinputrejected

      - alert: CalibwatchModelsFull
        expr: max by (job, namespace) (calibwatch_problem{kind="models_full"}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: New models are being refused at max_models, so nothing watches them.
          runbook: docs/alerts.md#calibwatchmodelsfull

      # The lowest value in ten minutes: a burst that drains does not count.
      - alert: CalibwatchBacklog
        expr: |
          max by (job, namespace) (min_over_time(calibwatch_backlog_bytes[10m])) > 64e6
          or max by (job, namespace) (min_over_time(calibwatch_source_lag_messages[10m])) > 100000
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Events arrive faster than they are counted, so alarms and refits are late.
          runbook: docs/alerts.md#calibwatchbacklog

      - alert: CalibwatchSourceFailing
        expr: |
          sum by (job, namespace, source) (increase(calibwatch_source_errors_total[5m])) > 0
          and on (job, namespace) max by (job, namespace) (calibwatch_store_up) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A Redis stream or Kafka cannot be read, so its events go uncounted.
          runbook: docs/alerts.md#calibwatchsourcefailing

      - alert: CalibwatchStateLost
        expr: max by (job, namespace) (last_over_time(calibwatch_problem{kind=~"state_lost|maps_lost"}[5m])) == 1
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The store has lost calibrators that production applies. Model servers that start now may serve raw scores.
          runbook: docs/alerts.md#calibwatchstatelost

      - alert: CalibwatchWritesLost
        expr: max by (job, namespace) (calibwatch_problem{kind="writes_lost"}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Redis came back without its latest writes, so some acknowledged events are not counted.
          runbook: docs/alerts.md#calibwatchwriteslost

      # It looks back past the restart that a liveness probe brings about.
      - alert: CalibwatchEngineStalled
        expr: max by (job, namespace) (max_over_time(calibwatch_problem{kind="engine_stalled"}[30m])) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A worker's engine got stuck, and the worker gave up its models.
          runbook: docs/alerts.md#calibwatchenginestalled

      - alert: CalibwatchSharedUrl
        expr: max by (job, namespace) (calibwatch_problem{kind="shared_url"}) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Two workers have one advertise_url, so some queries and commands fail.
          runbook: docs/alerts.md#calibwatchsharedurl

      - alert: CalibwatchWebhookFailing
        expr: max by (job, namespace) (calibwatch_problem{kind="webhook_failing"}) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The webhook's receiver takes no messages, so nobody hears of new versions and proposals.
          runbook: docs/alerts.md#calibwatchwebhookfailing

      - alert: CalibwatchNotReady
        expr: max by (job, namespace) (avg_over_time(calibwatch_ready[5m])) < 0.5
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: No worker can keep events, because the store is down or unsafe, or the backlog is full.
          runbook: docs/alerts.md#calibwatchnotready

      - alert: CalibwatchPartitionsUnowned
        expr: |
          sum by (job, namespace) (calibwatch_owned_partitions) < max by (job, namespace) (calibwatch_partitions)
          and max by (job, namespace) (calibwatch_store_up) == 1
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Some models have no worker, so nothing judges them and their alerts cannot fire.
          runbook: docs/alerts.md#calibwatchpartitionsunowned

      - alert: CalibwatchWorkerDown
        expr: |
          (up{job=~".*calibwatch.*"} == 0 and on (job, namespace) up{job=~".*calibwatch.*"} == 1)
          or (calibwatch_store_up == 0 and on (job, namespace) calibwatch_store_up == 1)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: One worker is down or cut off from the store, and the others are doing its work.
          runbook: docs/alerts.md#calibwatchworkerdown

      - alert: CalibwatchDown
        expr: max by (job, namespace) (up{job=~".*calibwatch.*"}) == 0 or absent(up{job=~".*calibwatch.*"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Prometheus can reach no worker.
          runbook: docs/alerts.md#calibwatchdown
