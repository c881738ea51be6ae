# Alerts for stream-psi. docs/alerts.md explains them; `make deploy-files` copies them into the PrometheusRule.
#
# - An install is a (job, namespace). Its replicas export the same values, so every rule takes `max by`.
# - No news is not good news. last_over_time bridges a failed scrape, and an alert that is firing when its install goes
#   blind (no replica can show scores) keeps itself firing through the ALERTS series until scores are back.
# - What changes during an incident (PSI, bin, cause) is an annotation. As a label it would start a new alert.
#
# The rules are one group because each reads those above it. Evaluate it at least once a minute.
groups:
  - name: stream-psi
    rules:
      # A job is known by its name, or else by its metrics: an application with a Monitor inside has its own name.
      # A target that service discovery has dropped counts as down for a day, and is then forgotten. With no
      # install at all, one without labels is down.
      - record: job:stream_psi_up:max
        expr: |
          max by (job, namespace) (up{job=~"stream-psi.*"})
          or group by (job, namespace) (stream_psi_store_up)
          or 0 * max by (job, namespace) (last_over_time(up{job=~"stream-psi.*"}[1d]))
          or 0 * max by (job, namespace) (last_over_time(stream_psi_store_up[1d]))
          or on () vector(0)

      - record: job:stream_psi_scoring:max
        expr: max by (job, namespace) (stream_psi_store_up) or 0 * job:stream_psi_up:max

      - record: job:stream_psi_blind:min2m
        expr: min_over_time(job:stream_psi_scoring:max[2m]) == 0

      - record: job:stream_psi_seen_timestamp_seconds:max
        expr: max by (job, namespace) (timestamp(stream_psi_store_up) and stream_psi_store_up == 1)

      # A crossing is recent until Prometheus has been able to see it for 15 minutes, so one stored during an outage
      # still pages afterwards. The extra minute allows for the service's snapshot and its clock.
      - record: job:stream_psi_recent_timestamp_seconds:max
        expr: |
          (
            max_over_time(job:stream_psi_seen_timestamp_seconds:max[1d] offset 15m)
            or 0 * job:stream_psi_scoring:max + time() - 15 * 60
          ) - 60

      # The next seven keep their last value while the install is away.
      - record: job:stream_psi_url:max
        expr: |
          max by (job, namespace, url) (stream_psi_monitor_info{url!=""})
          or on (job, namespace) (job:stream_psi_url:max and on (job, namespace) job:stream_psi_up:max)

      - record: feature:stream_psi_cause_value:max
        expr: |
          max by (job, namespace, monitor, window, segment, feature, threshold, bin) (stream_psi_cause_value)
          or (feature:stream_psi_cause_value:max and on (job, namespace) job:stream_psi_scoring:max == 0)

      - record: feature:stream_psi_cause_rows:max
        expr: |
          max by (job, namespace, monitor, window, segment, feature, threshold) (stream_psi_cause_rows)
          or (feature:stream_psi_cause_rows:max and on (job, namespace) job:stream_psi_scoring:max == 0)

      - record: feature:stream_psi_cause_since_timestamp_seconds:max
        expr: |
          max by (job, namespace, monitor, window, segment, feature, threshold) (stream_psi_cause_since_timestamp_seconds)
          or (feature:stream_psi_cause_since_timestamp_seconds:max and on (job, namespace) job:stream_psi_scoring:max == 0)

      - record: feature:stream_psi_muted:max
        expr: |
          max by (job, namespace, monitor, feature) (stream_psi_muted) == 1
          or (feature:stream_psi_muted:max and on (job, namespace) job:stream_psi_scoring:max == 0)

      - record: monitor:stream_psi_rows:max
        expr: |
          max by (job, namespace, monitor) (stream_psi_rows_total)
          or (monitor:stream_psi_rows:max and on (job, namespace) job:stream_psi_scoring:max == 0)

      - record: monitor:stream_psi_uncounted:max
        expr: |
          max by (job, namespace, monitor, reason) (
            stream_psi_rejected_total
            or label_replace(stream_psi_lost_records_total, "reason", "lost", "", "")
            or label_replace(stream_psi_unbatched_rows_total, "reason", "unbatched", "", "")
          )
          or (monitor:stream_psi_uncounted:max and on (job, namespace) job:stream_psi_scoring:max == 0)

      # Unlike increase(), this is an exact count, and spans replicas that come and go.
      - record: monitor:stream_psi_uncounted:rise1h
        expr: monitor:stream_psi_uncounted:max - min_over_time(monitor:stream_psi_uncounted:max[1h])

      # A replica without the store repeats the last level that it read, which the others may know to be over.
      - record: feature:stream_psi_alert_level:max
        expr: |
          max by (job, namespace, monitor, window, segment, feature) (
            last_over_time(stream_psi_alert_level[5m])
            unless on (job, namespace, instance) last_over_time(stream_psi_store_up[5m]) == 0
          )

      - record: window:stream_psi_rows:max
        expr: max by (job, namespace, monitor, window, segment) (last_over_time(stream_psi_window_rows[5m]))

      # The store serves every monitor of an install, so losing it is one alert, with no monitor label.
      - record: monitor:stream_psi_stalled:by_cause
        expr: |
          label_replace(max by (job, namespace) (last_over_time(stream_psi_store_up[5m])) == 0, "cause", "store", "", "")
          or on (job, namespace) (
            label_replace(
              max by (job, namespace, monitor) (last_over_time(stream_psi_broker_up[5m])) == 0,
              "cause", "broker", "", ""
            )
            or ignoring (cause) label_replace(
              min by (job, namespace, monitor) (last_over_time(stream_psi_stale[5m])) == 1
              or time() - max by (job, namespace, monitor) (
                last_over_time(stream_psi_last_progress_timestamp_seconds[5m])
              ) > 120,
              "cause", "progress", "", ""
            )
          )

      - record: monitor:stream_psi_silence_seconds:min
        expr: time() - max by (job, namespace, monitor) (last_over_time(stream_psi_last_row_timestamp_seconds[5m]))

      - alert: FeatureDriftHigh
        expr: |
          max by (job, namespace, monitor, window, segment, feature) (
            feature:stream_psi_alert_level:max == 2
            or last_over_time(stream_psi_last_crossing_timestamp_seconds{threshold="page"}[5m])
              > on (job, namespace) group_left () job:stream_psi_recent_timestamp_seconds:max
            # The counter needs no clock. It also rises when an old baseline is put back, which is no new crossing.
            or (
              increase(stream_psi_threshold_crossings_total{threshold="page"}[15m]) > 0
              unless time() - last_over_time(stream_psi_last_crossing_timestamp_seconds[5m]) > 3600
            )
            or (ALERTS{alertname="FeatureDriftHigh"} and on (job, namespace) job:stream_psi_blind:min2m)
          )
          unless on (job, namespace, monitor, feature) feature:stream_psi_muted:max
        labels:
          severity: critical
        annotations:
          summary: |-
            {{- $of := printf "{job=%q,namespace=%q,monitor=%q,window=%q,segment=%q,feature=%q,threshold='page'}" $labels.job $labels.namespace $labels.monitor $labels.window $labels.segment $labels.feature -}}
            {{ $labels.feature }} has drifted in {{ $labels.monitor }}/{{ $labels.window }}
            {{- if ne $labels.segment "all" }} [{{ $labels.segment }}]{{ end }}
            {{- with query (print "feature:stream_psi_cause_value:max" $of) }}: PSI {{ first . | value | printf "%.3f" }}, most in bin {{ first . | label "bin" }}{{ end }}
            {{- with query (print "feature:stream_psi_cause_rows:max" $of) }}, {{ first . | value | printf "%.0f" }} rows{{ end }}
            {{- with query (print "feature:stream_psi_cause_since_timestamp_seconds:max" $of) }}, since {{ (first . | value | toTime).Format "2006-01-02 15:04 UTC" }}{{ end }}
            {{- $window := printf "job=%q,namespace=%q,monitor=%q,window=%q" $labels.job $labels.namespace $labels.monitor $labels.window }}
            {{- with query (printf "feature:stream_psi_alert_level:max{%s,segment=%q,feature=%q} < 2" $window $labels.segment $labels.feature) }}
            {{- if query (print "feature:stream_psi_cause_value:max" $of) }}; a later window is back under the threshold{{ else }}; its baseline has since been replaced{{ end }}
            {{- end }}
            {{- range query (printf "max by (reason) (stream_psi_window_partial{%s}) == 1" $window) | sortByLabel "reason" }}; the newest window is partial ({{ label "reason" . }}){{ end }}
          description: The PSI passed the page threshold, and is more than sampling noise explains.
          status_url: &feature_url |-
            {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
            {{ first . | label "url" | reReplaceAll "/+$" "" }}/?monitor={{ urlquery $labels.monitor }}&window={{ urlquery $labels.window }}&segment={{ urlquery $labels.segment }}&feature={{ urlquery $labels.feature }}
            {{- end }}
          runbook_url: |-
            {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
            {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#featuredrifthigh
            {{- end }}

      - alert: FeatureDriftModerate
        expr: |
          (
            feature:stream_psi_alert_level:max == 1
            or max by (job, namespace, monitor, window, segment, feature) (
              ALERTS{alertname="FeatureDriftModerate"} and on (job, namespace) job:stream_psi_blind:min2m
            )
          )
          unless on (job, namespace, monitor, feature) feature:stream_psi_muted:max
        labels:
          severity: warning
        annotations:
          summary: |-
            {{- $of := printf "{job=%q,namespace=%q,monitor=%q,window=%q,segment=%q,feature=%q,threshold='warn'}" $labels.job $labels.namespace $labels.monitor $labels.window $labels.segment $labels.feature -}}
            {{ $labels.feature }} is moving in {{ $labels.monitor }}/{{ $labels.window }}
            {{- if ne $labels.segment "all" }} [{{ $labels.segment }}]{{ end }}
            {{- with query (print "feature:stream_psi_cause_value:max" $of) }}: PSI {{ first . | value | printf "%.3f" }}, most in bin {{ first . | label "bin" }}{{ end }}
            {{- with query (print "feature:stream_psi_cause_rows:max" $of) }}, {{ first . | value | printf "%.0f" }} rows{{ end }}
            {{- with query (print "feature:stream_psi_cause_since_timestamp_seconds:max" $of) }}, since {{ (first . | value | toTime).Format "2006-01-02 15:04 UTC" }}{{ end }}
          description: The PSI reached the warn threshold, and is more than sampling noise explains.
          status_url: *feature_url
          runbook_url: |-
            {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
            {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#featuredriftmoderate
            {{- end }}

      # The baseline's own share is 0. Ten rows keep a small window's stray values quiet. This alert and the next end
      # on a window with a low share, and not on one that is empty or too small to raise them.
      - alert: FeatureOutsideBaseline
        expr: |
          max by (job, namespace, monitor, window, segment, feature) (
            (
              last_over_time(stream_psi_outside_ratio[5m]) > 0.1
              and last_over_time(stream_psi_outside_ratio[5m])
                * on (job, namespace, monitor, window, segment) group_left () window:stream_psi_rows:max >= 10
            )
            or (
              ALERTS{alertname="FeatureOutsideBaseline"}
              and on (job, namespace, monitor, window, segment, feature) feature:stream_psi_alert_level:max
              and on (job, namespace, monitor, window, segment) window:stream_psi_rows:max
              unless on (job, namespace, monitor, window, segment, feature) stream_psi_outside_ratio <= 0.1
            )
            or (ALERTS{alertname="FeatureOutsideBaseline"} and on (job, namespace) job:stream_psi_blind:min2m)
          )
          unless on (job, namespace, monitor, feature) feature:stream_psi_muted:max
        labels:
          severity: warning
        annotations:
          summary: |-
            {{ $labels.feature }} is outside the baseline's range or levels in {{ $labels.monitor }}/{{ $labels.window }}
            {{- if ne $labels.segment "all" }} [{{ $labels.segment }}]{{ end }}
            {{- with query (printf "max(stream_psi_outside_ratio{job=%q,namespace=%q,monitor=%q,window=%q,segment=%q,feature=%q})" $labels.job $labels.namespace $labels.monitor $labels.window $labels.segment $labels.feature) }}: {{ first . | value | humanizePercentage }} of rows{{ end }}
          description: PSI cannot see how far a value has gone past the outer bins. Look for a new unit, code or level.
          status_url: *feature_url
          runbook_url: |-
            {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
            {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#featureoutsidebaseline
            {{- end }}

      # A share's standard error is at most 0.5 / sqrt(rows). The rise must pass four of those, and ten points.
      - alert: FeatureMissing
        expr: |
          max by (job, namespace, monitor, window, segment, feature) (
            last_over_time(stream_psi_missing_ratio[5m])
              - ignoring (window) group_left () last_over_time(stream_psi_baseline_missing_ratio[5m])
              > on (job, namespace, monitor, window, segment) group_left ()
                clamp_min(2 / sqrt(window:stream_psi_rows:max), 0.1)
            or (
              ALERTS{alertname="FeatureMissing"}
              and on (job, namespace, monitor, window, segment, feature) feature:stream_psi_alert_level:max
              and on (job, namespace, monitor, window, segment) window:stream_psi_rows:max
              unless on (job, namespace, monitor, window, segment, feature)
                stream_psi_missing_ratio - ignoring (window) group_left () stream_psi_baseline_missing_ratio <= 0.1
            )
            or (ALERTS{alertname="FeatureMissing"} and on (job, namespace) job:stream_psi_blind:min2m)
          )
          unless on (job, namespace, monitor, feature) feature:stream_psi_muted:max
        labels:
          severity: warning
        annotations:
          summary: |-
            {{- $of := printf "job=%q,namespace=%q,monitor=%q,segment=%q,feature=%q" $labels.job $labels.namespace $labels.monitor $labels.segment $labels.feature -}}
            {{ $labels.feature }} is often missing in {{ $labels.monitor }}/{{ $labels.window }}
            {{- if ne $labels.segment "all" }} [{{ $labels.segment }}]{{ end }}
            {{- with query (printf "max(stream_psi_missing_ratio{%s,window=%q})" $of $labels.window) }}: {{ first . | value | humanizePercentage }} of rows{{ end }}
            {{- with query (printf "max(stream_psi_baseline_missing_ratio{%s})" $of) }}, against {{ first . | value | humanizePercentage }} in the baseline{{ end }}
          description: Nulls, absent keys and values of the wrong type all count as missing.
          status_url: *feature_url
          runbook_url: |-
            {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
            {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#featuremissing
            {{- end }}

      # 26 hours let a quiet night pass, and a nightly job run late. A small segment may always have too few rows.
      - alert: DriftScoreWithheld
        expr: |
          max by (job, namespace, monitor, window, segment, feature) (
            last_over_time(stream_psi_withheld{segment="all", reason!~"constant_baseline|no_reference"}[5m]) == 1
            or (ALERTS{alertname="DriftScoreWithheld"} and on (job, namespace) job:stream_psi_blind:min2m)
          )
          unless on (job, namespace, monitor, window, segment, feature) stream_psi_value
          unless on (job, namespace, monitor, feature) feature:stream_psi_muted:max
        for: 26h
        labels:
          severity: warning
        annotations:
          summary: |-
            {{ $labels.feature }} has had no score in {{ $labels.monitor }}/{{ $labels.window }} for over a day
            {{- with query (printf "stream_psi_withheld{job=%q,namespace=%q,monitor=%q,window=%q,segment='all',feature=%q} == 1" $labels.job $labels.namespace $labels.monitor $labels.window $labels.feature) }}: {{ first . | label "reason" }}{{ end }}
          description: Drift in this feature would not page.
          status_url: *feature_url
          runbook_url: |-
            {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
            {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#driftscorewithheld
            {{- end }}

      # The service serves the runbook, so this alert carries its own advice. The wait is in the expression because a
      # restart of Prometheus forgets a `for` of under 10 minutes, which would resolve the page and then repeat it.
      - alert: DriftMonitorDown
        expr: |
          max by (job, namespace) (
            (
              job:stream_psi_up:max
              and max_over_time(job:stream_psi_up:max[5m]) == 0
              and job:stream_psi_up:max offset 5m == 0
            )
            or (ALERTS{alertname="DriftMonitorDown"} and on (job, namespace) min_over_time(job:stream_psi_up:max[2m]) == 0)
          )
        labels:
          severity: critical
        annotations:
          summary: |-
            {{ if $labels.job }}No replica of {{ $labels.job }} answers{{ else }}Prometheus scrapes no stream-psi{{ end }}: drift would not page
          description: >-
            Read the scrape error on Prometheus's targets page. If the process has ended, the last line of its log
            says why, and `stream-psi check --config config.yaml` tests the config, the broker and the store. If it
            runs, it must listen where Prometheus can reach it: http.host is 127.0.0.1 unless set. Restarting is safe,
            and no row is lost while Kafka still holds it. More in docs/runbook.md#driftmonitordown.

      - alert: DriftMonitorStalled
        expr: |
          max by (job, namespace, monitor) (
            monitor:stream_psi_stalled:by_cause
            or (
              ALERTS{alertname="DriftMonitorStalled", alertstate="firing"}
              and on (job, namespace, monitor) last_over_time(monitor:stream_psi_stalled:by_cause[5m])
            )
            or (
              ALERTS{alertname="DriftMonitorStalled", alertstate="firing"}
              and on (job, namespace) job:stream_psi_blind:min2m
            )
          )
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: |-
            {{ or $labels.monitor $labels.job }} has stopped counting
            {{- with query (printf "monitor:stream_psi_stalled:by_cause{job=%q,namespace=%q,monitor=%q}" $labels.job $labels.namespace $labels.monitor) }}
            {{- $cause := first . | label "cause" }}: {{ if eq $cause "store" }}no replica can use the store{{ else if eq $cause "broker" }}no replica can reach the topic{{ else }}the workers make no progress{{ end }}
            {{- end }}
          description: New drift would not page. No row is lost while Kafka still holds it.
          status_url: &monitor_url |-
            {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
            {{ first . | label "url" | reReplaceAll "/+$" "" }}/{{ with $labels.monitor }}?monitor={{ urlquery . }}{{ end }}
            {{- end }}
          runbook_url: |-
            {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
            {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#driftmonitorstalled
            {{- end }}

      # A topic may be silent for twice its longest silence of the week before, within 1 to 26 hours. Until Prometheus
      # has watched it for 50 hours, it gets the 26 that a nightly job needs.
      - alert: DriftMonitorNoTraffic
        expr: |
          max by (job, namespace, monitor) (
            (
              monitor:stream_psi_silence_seconds:min > 26 * 3600
              or monitor:stream_psi_silence_seconds:min
                > clamp_min(2 * max_over_time(monitor:stream_psi_silence_seconds:min[7d] offset 26h), 3600)
                and last_over_time(monitor:stream_psi_silence_seconds:min[1d] offset 50h)
            )
            unless on (job, namespace, monitor) monitor:stream_psi_stalled:by_cause
            or (
              ALERTS{alertname="DriftMonitorNoTraffic", alertstate="firing"}
              and on (job, namespace, monitor) monitor:stream_psi_silence_seconds:min > 3600
            )
            or (
              ALERTS{alertname="DriftMonitorNoTraffic", alertstate="firing"}
              and on (job, namespace) job:stream_psi_blind:min2m
            )
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: |-
            {{ $labels.monitor }} has counted no row
            {{- with query (printf "floor(monitor:stream_psi_silence_seconds:min{job=%q,namespace=%q,monitor=%q} / 3600)" $labels.job $labels.namespace $labels.monitor) }} for {{ first . | value }} h{{ end }}
          description: The model has stopped, or its events no longer reach this monitor. Drift alerts keep their level.
          status_url: *monitor_url
          runbook_url: |-
            {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
            {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#driftmonitornotraffic
            {{- end }}

      - alert: DriftMonitorRejecting
        expr: |
          max by (job, namespace, monitor, reason) (
            monitor:stream_psi_uncounted:rise1h{reason="lost"} > 0
            or monitor:stream_psi_uncounted:rise1h
              > ignoring (reason) group_left ()
                0.01 * (monitor:stream_psi_rows:max - min_over_time(monitor:stream_psi_rows:max[1h]))
            or (ALERTS{alertname="DriftMonitorRejecting"} and on (job, namespace) job:stream_psi_blind:min2m)
          )
        labels:
          severity: warning
        annotations:
          summary: |-
            {{ $labels.monitor }} is leaving records out ({{ $labels.reason }})
            {{- with query (printf "monitor:stream_psi_uncounted:rise1h{job=%q,namespace=%q,monitor=%q,reason=%q} > 0" $labels.job $labels.namespace $labels.monitor $labels.reason) }}: {{ first . | value | printf "%.0f" }} in the last hour{{ end }}
          description: The scores describe only the rows that were counted.
          status_url: *monitor_url
          runbook_url: |-
            {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
            {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#driftmonitorrejecting
            {{- end }}

      - alert: DriftMonitorReloadFailed
        expr: min by (job, namespace) (last_over_time(stream_psi_config_reload_success[5m])) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} refused its new config or baseline, and goes on with the old"
          description: The log names the fault. Mend it before a restart, which would fail on the same files.
          status_url: *monitor_url
          runbook_url: |-
            {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
            {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#driftmonitorreloadfailed
            {{- end }}
