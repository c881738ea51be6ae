# Written by `make deploy-files` from deploy/prometheus/rules.yaml. Edit that file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: stream-psi
  labels:
    app.kubernetes.io/name: stream-psi
spec:
  groups:
  - name: stream-psi
    rules:
    - record: job:stream_psi_up:max
      expr: |
        max by (job, namespace) (up{job=~"stream-psi.*"})
        or group by (job, namespace) (stream_psi_store_up)
        or 0 * max by (job, namespace) (last_over_time(up{job=~"stream-psi.*"}[1d]))
        or 0 * max by (job, namespace) (last_over_time(stream_psi_store_up[1d]))
        or on () vector(0)
    - record: job:stream_psi_scoring:max
      expr: max by (job, namespace) (stream_psi_store_up) or 0 * job:stream_psi_up:max
    - record: job:stream_psi_unobservable:min2m
      expr: min_over_time(job:stream_psi_scoring:max[2m]) == 0
    - record: job:stream_psi_seen_timestamp_seconds:max
      expr: max by (job, namespace) (timestamp(stream_psi_store_up) and stream_psi_store_up == 1)
    - record: job:stream_psi_recent_timestamp_seconds:max
      expr: |
        (
          max_over_time(job:stream_psi_seen_timestamp_seconds:max[1d] offset 15m)
          or 0 * job:stream_psi_scoring:max + time() - 15 * 60
        ) - 60
    - record: monitor:stream_psi_labels:info
      expr: |
        topk by (job, namespace, monitor) (1, group without (instance, pod, container, endpoint, service, node, topic, url) (
          stream_psi_monitor_info
        ))
    - record: feature:stream_psi_labels:info
      expr: |
        topk by (job, namespace, monitor, window, segment, feature) (1, group without (instance, pod, container, endpoint, service, node) (
          stream_psi_alert_level
        ))
    - record: job:stream_psi_url:max
      expr: |
        max by (job, namespace, url) (stream_psi_monitor_info{url!=""})
        or on (job, namespace) (job:stream_psi_url:max and on (job, namespace) job:stream_psi_up:max)
    - record: feature:stream_psi_fact:max
      expr: |
        max by (job, namespace, monitor, window, segment, feature, threshold, bin, finding, fact) (
          label_replace(
            {__name__=~"stream_psi_((cause|explanation|sudden|output)_.+|feature_rank)"},
            "fact", "$1", "__name__", "stream_psi_(.+)"
          )
        )
        or (feature:stream_psi_fact:max and on (job, namespace) job:stream_psi_scoring:max == 0)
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
    - record: monitor:stream_psi_uncounted:rise1h
      expr: monitor:stream_psi_uncounted:max - min_over_time(monitor:stream_psi_uncounted:max[1h])
    - record: feature:stream_psi_alert_level:max
      expr: |
        max by (job, namespace, monitor, window, segment, feature) (
          last_over_time(stream_psi_alert_level[5m])
          unless on (job, namespace, instance) last_over_time(stream_psi_store_up[5m]) == 0
        )
    - record: window:stream_psi_rows:max
      expr: max by (job, namespace, monitor, window, segment) (last_over_time(stream_psi_window_rows[5m]))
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
    - record: feature:stream_psi_high:condition
      expr: |
        max by (job, namespace, monitor, window, segment, feature) (
          feature:stream_psi_alert_level:max == 2
          or last_over_time(stream_psi_last_crossing_timestamp_seconds{threshold="page"}[5m])
            > on (job, namespace) group_left () job:stream_psi_recent_timestamp_seconds:max
          # The counter needs no clock. It also rises when an old baseline is restored, which is no new crossing.
          or (
            increase(stream_psi_threshold_crossings_total{threshold="page"}[15m]) > 0
            unless time() - last_over_time(stream_psi_last_crossing_timestamp_seconds[5m]) > 3600
          )
          or (ALERTS{alertname="FeatureDriftHigh"} and on (job, namespace) job:stream_psi_unobservable:min2m)
        )
        unless on (job, namespace, monitor, feature) feature:stream_psi_muted:max
    - record: feature:stream_psi_sudden_page_timestamp_seconds:max
      expr: |
        time() * group by (job, namespace, monitor, feature) (
          ALERTS{alertname="FeatureDriftHigh"}
          and on (job, namespace, monitor, window) last_over_time(stream_psi_window_info{kind="sudden"}[5m])
        )
        or 1 * last_over_time(feature:stream_psi_sudden_page_timestamp_seconds:max[1d]) > time() - 100 * 86400
    - record: feature:stream_psi_repeat:condition
      expr: |
        group by (job, namespace, monitor, window, segment, feature) (
          (
            0 * feature:stream_psi_high:condition
            + on (job, namespace, monitor, feature) group_left () feature:stream_psi_sudden_page_timestamp_seconds:max
            >= on (job, namespace, monitor, window, segment) group_left ()
              max by (job, namespace, monitor, window, segment) (last_over_time(stream_psi_window_start_timestamp_seconds[5m]))
          )
          unless on (job, namespace, monitor, window, segment, feature) ALERTS{alertname="FeatureDriftHigh", repeat=""}
          # It also stays a repeat until it ends, unless a later window pages too.
          or (
            ALERTS{alertname="FeatureDriftHigh", repeat="true"}
            unless on (job, namespace, monitor, window, segment, feature) (
              feature:stream_psi_alert_level:max == 2 unless on (job, namespace) job:stream_psi_unobservable:min2m
            )
          )
        )
    - record: feature:stream_psi_high:labels
      expr: |
        (
          group without (alertname, alertstate, severity, repeat, explained) (ALERTS{alertname="FeatureDriftHigh"})
          or on (job, namespace, monitor, window, segment, feature) feature:stream_psi_labels:info
          or on (job, namespace, monitor, window, segment, feature) feature:stream_psi_high:condition
        )
        and on (job, namespace, monitor, window, segment, feature) feature:stream_psi_high:condition
    - record: feature:stream_psi_late_finding:condition
      expr: |
        group by (job, namespace, monitor, window, segment, feature) (
          feature:stream_psi_fact:max{fact="explanation_info"}
          and on (job, namespace, monitor, window, segment, feature) feature:stream_psi_unexplained:condition
          or feature:stream_psi_late_finding:condition
        )
        and on (job, namespace, monitor, window, segment, feature) feature:stream_psi_high:condition
        and on (job, namespace, monitor, window, segment, feature) ALERTS{alertname="FeatureDriftHigh", repeat=""}
    - record: feature:stream_psi_unexplained:condition
      expr: |
        feature:stream_psi_high:condition
        unless on (job, namespace, monitor, window, segment, feature) feature:stream_psi_fact:max{fact="explanation_info"}
    - alert: FeatureDriftHigh
      expr: |
        label_replace(
          feature:stream_psi_high:labels and on (job, namespace, monitor, window, segment, feature) feature:stream_psi_repeat:condition,
          "repeat", "true", "", ""
        )
        or on (job, namespace, monitor, window, segment, feature) feature:stream_psi_high:labels
        or label_replace(
          feature:stream_psi_high:labels and on (job, namespace, monitor, window, segment, feature) feature:stream_psi_late_finding:condition,
          "explained", "true", "", ""
        )
      labels:
        severity: critical
      annotations:
        summary: |-
          {{- $window := printf "job=%q,namespace=%q,monitor=%q,window=%q" $labels.job $labels.namespace $labels.monitor $labels.window }}
          {{- $feature := printf "%s,segment=%q,feature=%q" $window $labels.segment $labels.feature }}
          {{- $isPage := query (printf "feature:stream_psi_high:condition{%s}" $feature) }}
          {{- $threshold := "warn" }}{{ if $isPage }}{{ $threshold = "page" }}{{ end }}
          {{- $fact := printf "feature:stream_psi_fact:max{%s,threshold=~'%s|',fact=" $feature $threshold }}
          {{- $cause := query (print $fact "'cause_value'}") }}
          {{- $labels.monitor }}: {{ $labels.feature }}
          {{- if ne $labels.segment "all" }} [{{ $labels.segment }}]{{ end }}
          {{- with $cause }} PSI {{ first . | value | printf "%.2f" }}{{ else }} has drifted{{ end }}
          {{- with query (print $fact "'sudden_ratio'}") }}
            {{- $share := first . | value }}{{ $bin := first . | label "bin" | reReplaceAll "^\\((missing|other|outside)\\)$" "$1" }}
            {{- $low := query (print $fact "'sudden_usual_low_ratio'}") | first | value }}
            {{- $high := query (print $fact "'sudden_usual_high_ratio'}") | first | value }}
            {{- "" }}, {{ $bin }} {{ if gt $share $high }}rose{{ else }}fell{{ end }} to {{ printf "%.2f" $share | humanizePercentage }}
            {{- "" }} (usually {{ printf "%.2f" $low | humanizePercentage }} to {{ printf "%.2f" $high | humanizePercentage }})
          {{- else }}{{ with query (print $fact "'cause_ratio'}") }}
            {{- $share := first . | value }}{{ $bin := first $cause | label "bin" | reReplaceAll "^\\((missing|other|outside)\\)$" "$1" }}
            {{- $before := query (print $fact "'cause_reference_ratio'}") | first | value }}
            {{- "" }}, {{ $bin }} {{ if gt $share $before }}rose{{ else }}fell{{ end }}
            {{- "" }} from {{ printf "%.2f" $before | humanizePercentage }} to {{ printf "%.2f" $share | humanizePercentage }}
          {{- end }}{{ end }}
          {{- $since := print $fact "'cause_since_timestamp_seconds'}" }}
          {{- if $isPage }}{{ $since = printf "(%s'explanation_onset_timestamp_seconds'} or on () %s)" $fact $since }}{{ end }}
          {{- with query $since }}
            {{- $layout := "2006-01-02 15:04 UTC" }}{{ if query (print $since " > time() - 12 * 3600") }}{{ $layout = "15:04 UTC" }}{{ end }}
            {{- "" }} since {{ (first . | value | toTime).Format $layout }}
          {{- end }}
          {{- if $isPage }}
            {{- with query (print $fact "'explanation_info'}") }}; {{ first . | label "finding" }}{{ end }}
            {{- $output := printf "feature:stream_psi_fact:max{%s,segment=%q,feature!=%q,fact=" $window $labels.segment $labels.feature }}
            {{- with query (print $output "'output_value'}") }}; {{ first . | label "feature" }}
              {{- if query (print $output "'output_moved'} == 1") }} moved too{{ else }} did not move{{ end }} ({{ first . | value | printf "%.2f" }})
            {{- end }}
            {{- if query (printf "feature:stream_psi_alert_level:max{%s} < 2" $feature) }}
              {{- if $cause }}; a later window is back under the threshold{{ else }}; its baseline has since been replaced{{ end }}
            {{- end }}
          {{- end }}
          {{- with query (printf "max by (reason) (stream_psi_window_partial{%s}) == 1" $window) | sortByLabel "reason" }}; the newest window is partial (
            {{- range $index, $partial := . }}{{ if $index }}, {{ end }}{{ label "reason" $partial }}{{ end }})
          {{- end }}
        description: The PSI passed the page threshold and the noise ceiling.
        detail: |-
          {{- $labels.window }}
          {{- with query (printf "feature:stream_psi_fact:max{job=%q,namespace=%q,monitor=%q,window=%q,segment=%q,feature=%q,threshold='page',fact='cause_rows'}" $labels.job $labels.namespace $labels.monitor $labels.window $labels.segment $labels.feature) }}, {{ first . | value | printf "%.0f" }} rows{{ end }}
        priority: |-
          {{- $fact := printf "feature:stream_psi_fact:max{job=%q,namespace=%q,monitor=%q,feature=%q" $labels.job $labels.namespace $labels.monitor $labels.feature }}
          {{- query (print $fact ",fact='feature_rank'} or on () vector(9999)") | first | value | printf "%04.0f" }}-
          {{- query (printf "999 - %s,window=%q,segment=%q,threshold='page',fact='cause_value'} or on () vector(999)" $fact $labels.window $labels.segment) | first | value | printf "%07.3f" }}
        status_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/?monitor={{ urlquery $labels.monitor }}&window={{ urlquery $labels.window }}&segment={{ urlquery $labels.segment }}&feature={{ urlquery $labels.feature }}
          {{- end }}
        runbook_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#featuredrifthigh
          {{- end }}
    - record: feature:stream_psi_moderate:condition
      expr: |
        max by (job, namespace, monitor, window, segment, feature) (
          feature:stream_psi_alert_level:max == 1
          or (ALERTS{alertname="FeatureDriftModerate"} and on (job, namespace) job:stream_psi_unobservable:min2m)
        )
        unless on (job, namespace, monitor, feature) feature:stream_psi_muted:max
    - alert: FeatureDriftModerate
      expr: |
        (
          group without (alertname, alertstate, severity) (ALERTS{alertname="FeatureDriftModerate"})
          or on (job, namespace, monitor, window, segment, feature) feature:stream_psi_labels:info
          or on (job, namespace, monitor, window, segment, feature) feature:stream_psi_moderate:condition
        )
        and on (job, namespace, monitor, window, segment, feature) feature:stream_psi_moderate:condition
      labels:
        severity: warning
      annotations:
        summary: |-
          {{- $window := printf "job=%q,namespace=%q,monitor=%q,window=%q" $labels.job $labels.namespace $labels.monitor $labels.window }}
          {{- $feature := printf "%s,segment=%q,feature=%q" $window $labels.segment $labels.feature }}
          {{- $isPage := query (printf "feature:stream_psi_high:condition{%s}" $feature) }}
          {{- $threshold := "warn" }}{{ if $isPage }}{{ $threshold = "page" }}{{ end }}
          {{- $fact := printf "feature:stream_psi_fact:max{%s,threshold=~'%s|',fact=" $feature $threshold }}
          {{- $cause := query (print $fact "'cause_value'}") }}
          {{- $labels.monitor }}: {{ $labels.feature }}
          {{- if ne $labels.segment "all" }} [{{ $labels.segment }}]{{ end }}
          {{- with $cause }} PSI {{ first . | value | printf "%.2f" }}{{ else }} has drifted{{ end }}
          {{- with query (print $fact "'sudden_ratio'}") }}
            {{- $share := first . | value }}{{ $bin := first . | label "bin" | reReplaceAll "^\\((missing|other|outside)\\)$" "$1" }}
            {{- $low := query (print $fact "'sudden_usual_low_ratio'}") | first | value }}
            {{- $high := query (print $fact "'sudden_usual_high_ratio'}") | first | value }}
            {{- "" }}, {{ $bin }} {{ if gt $share $high }}rose{{ else }}fell{{ end }} to {{ printf "%.2f" $share | humanizePercentage }}
            {{- "" }} (usually {{ printf "%.2f" $low | humanizePercentage }} to {{ printf "%.2f" $high | humanizePercentage }})
          {{- else }}{{ with query (print $fact "'cause_ratio'}") }}
            {{- $share := first . | value }}{{ $bin := first $cause | label "bin" | reReplaceAll "^\\((missing|other|outside)\\)$" "$1" }}
            {{- $before := query (print $fact "'cause_reference_ratio'}") | first | value }}
            {{- "" }}, {{ $bin }} {{ if gt $share $before }}rose{{ else }}fell{{ end }}
            {{- "" }} from {{ printf "%.2f" $before | humanizePercentage }} to {{ printf "%.2f" $share | humanizePercentage }}
          {{- end }}{{ end }}
          {{- $since := print $fact "'cause_since_timestamp_seconds'}" }}
          {{- if $isPage }}{{ $since = printf "(%s'explanation_onset_timestamp_seconds'} or on () %s)" $fact $since }}{{ end }}
          {{- with query $since }}
            {{- $layout := "2006-01-02 15:04 UTC" }}{{ if query (print $since " > time() - 12 * 3600") }}{{ $layout = "15:04 UTC" }}{{ end }}
            {{- "" }} since {{ (first . | value | toTime).Format $layout }}
          {{- end }}
          {{- if $isPage }}
            {{- with query (print $fact "'explanation_info'}") }}; {{ first . | label "finding" }}{{ end }}
            {{- $output := printf "feature:stream_psi_fact:max{%s,segment=%q,feature!=%q,fact=" $window $labels.segment $labels.feature }}
            {{- with query (print $output "'output_value'}") }}; {{ first . | label "feature" }}
              {{- if query (print $output "'output_moved'} == 1") }} moved too{{ else }} did not move{{ end }} ({{ first . | value | printf "%.2f" }})
            {{- end }}
            {{- if query (printf "feature:stream_psi_alert_level:max{%s} < 2" $feature) }}
              {{- if $cause }}; a later window is back under the threshold{{ else }}; its baseline has since been replaced{{ end }}
            {{- end }}
          {{- end }}
          {{- with query (printf "max by (reason) (stream_psi_window_partial{%s}) == 1" $window) | sortByLabel "reason" }}; the newest window is partial (
            {{- range $index, $partial := . }}{{ if $index }}, {{ end }}{{ label "reason" $partial }}{{ end }})
          {{- end }}
        description: The PSI reached the warn threshold, or passed the page threshold within the baseline's own variation.
        status_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/?monitor={{ urlquery $labels.monitor }}&window={{ urlquery $labels.window }}&segment={{ urlquery $labels.segment }}&feature={{ urlquery $labels.feature }}
          {{- end }}
        runbook_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#featuredriftmoderate
          {{- end }}
    - record: feature:stream_psi_outside:condition
      expr: |
        max by (job, namespace, monitor, window, segment, feature) (
          (
            last_over_time(stream_psi_outside_ratio[5m])
              > ignoring (window, segment) group_left () last_over_time(stream_psi_max_outside_ratio[5m])
            and last_over_time(stream_psi_outside_ratio[5m])
              * on (job, namespace, monitor, window, segment) group_left () window:stream_psi_rows:max >= 10
          )
          or (
            ALERTS{alertname="FeatureOutsideBaseline"}
            and on (job, namespace, monitor, window, segment, feature) feature:stream_psi_alert_level:max
            and on (job, namespace, monitor, window, segment) window:stream_psi_rows:max
            unless on (job, namespace, monitor, window, segment, feature)
              stream_psi_outside_ratio <= ignoring (window, segment) group_left () stream_psi_max_outside_ratio
          )
          or (ALERTS{alertname="FeatureOutsideBaseline"} and on (job, namespace) job:stream_psi_unobservable:min2m)
        )
        unless on (job, namespace, monitor, feature) feature:stream_psi_muted:max
    - alert: FeatureOutsideBaseline
      expr: |
        (
          group without (alertname, alertstate, severity) (ALERTS{alertname="FeatureOutsideBaseline"})
          or on (job, namespace, monitor, window, segment, feature) feature:stream_psi_labels:info
          or on (job, namespace, monitor, window, segment, feature) feature:stream_psi_outside:condition
        )
        and on (job, namespace, monitor, window, segment, feature) feature:stream_psi_outside:condition
      labels:
        severity: warning
      annotations:
        summary: |-
          {{ $labels.feature }} is outside the baseline's range or levels in {{ $labels.monitor }}/{{ $labels.window }}
          {{- if ne $labels.segment "all" }} [{{ $labels.segment }}]{{ end }}
          {{- with query (printf "max(stream_psi_outside_ratio{job=%q,namespace=%q,monitor=%q,window=%q,segment=%q,feature=%q})" $labels.job $labels.namespace $labels.monitor $labels.window $labels.segment $labels.feature) }}: {{ first . | value | humanizePercentage }} of rows{{ end }}
        description: Look for a new unit, code or level.
        status_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/?monitor={{ urlquery $labels.monitor }}&window={{ urlquery $labels.window }}&segment={{ urlquery $labels.segment }}&feature={{ urlquery $labels.feature }}
          {{- end }}
        runbook_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#featureoutsidebaseline
          {{- end }}
    - record: feature:stream_psi_missing:condition
      expr: |
        max by (job, namespace, monitor, window, segment, feature) (
          last_over_time(stream_psi_missing_ratio[5m])
            - ignoring (window) group_left () last_over_time(stream_psi_baseline_missing_ratio[5m])
            > ignoring (window, segment) group_left () last_over_time(stream_psi_max_missing_increase[5m])
            > on (job, namespace, monitor, window, segment) group_left () 2 / sqrt(window:stream_psi_rows:max)
          or (
            ALERTS{alertname="FeatureMissing"}
            and on (job, namespace, monitor, window, segment, feature) feature:stream_psi_alert_level:max
            and on (job, namespace, monitor, window, segment) window:stream_psi_rows:max
            unless on (job, namespace, monitor, window, segment, feature)
              stream_psi_missing_ratio - ignoring (window) group_left () stream_psi_baseline_missing_ratio
              <= ignoring (window, segment) group_left () stream_psi_max_missing_increase
          )
          or (ALERTS{alertname="FeatureMissing"} and on (job, namespace) job:stream_psi_unobservable:min2m)
        )
        unless on (job, namespace, monitor, feature) feature:stream_psi_muted:max
    - alert: FeatureMissing
      expr: |
        (
          group without (alertname, alertstate, severity) (ALERTS{alertname="FeatureMissing"})
          or on (job, namespace, monitor, window, segment, feature) feature:stream_psi_labels:info
          or on (job, namespace, monitor, window, segment, feature) feature:stream_psi_missing:condition
        )
        and on (job, namespace, monitor, window, segment, feature) feature:stream_psi_missing:condition
      labels:
        severity: warning
      annotations:
        summary: |-
          {{- $selector := printf "job=%q,namespace=%q,monitor=%q,segment=%q,feature=%q" $labels.job $labels.namespace $labels.monitor $labels.segment $labels.feature -}}
          {{ $labels.feature }} is often missing in {{ $labels.monitor }}/{{ $labels.window }}
          {{- if ne $labels.segment "all" }} [{{ $labels.segment }}]{{ end }}
          {{- with query (printf "max(stream_psi_missing_ratio{%s,window=%q})" $selector $labels.window) }}: {{ first . | value | humanizePercentage }} of rows{{ end }}
          {{- with query (printf "max(stream_psi_baseline_missing_ratio{%s})" $selector) }}, against {{ first . | value | humanizePercentage }} in the baseline{{ end }}
        description: Nulls, absent keys and values of the wrong type all count as missing.
        status_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/?monitor={{ urlquery $labels.monitor }}&window={{ urlquery $labels.window }}&segment={{ urlquery $labels.segment }}&feature={{ urlquery $labels.feature }}
          {{- end }}
        runbook_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#featuremissing
          {{- end }}
    - record: feature:stream_psi_withheld:condition
      expr: |
        max by (job, namespace, monitor, window, segment, feature) (
          last_over_time(stream_psi_withheld{segment="all", reason!~"constant_baseline|no_reference"}[5m]) == 1
          or (ALERTS{alertname="DriftScoreWithheld"} and on (job, namespace) job:stream_psi_unobservable:min2m)
        )
        unless on (job, namespace, monitor, window, segment, feature) stream_psi_value
        unless on (job, namespace, monitor, feature) feature:stream_psi_muted:max
    - alert: DriftScoreWithheld
      expr: |
        (
          group without (alertname, alertstate, severity) (ALERTS{alertname="DriftScoreWithheld"})
          or on (job, namespace, monitor, window, segment, feature) feature:stream_psi_labels:info
          or on (job, namespace, monitor, window, segment, feature) feature:stream_psi_withheld:condition
        )
        and on (job, namespace, monitor, window, segment, feature) feature:stream_psi_withheld:condition
      for: 26h
      labels:
        severity: warning
      annotations:
        summary: |-
          {{ $labels.feature }} has had no score in {{ $labels.monitor }}/{{ $labels.window }} for over a day
          {{- with query (printf "stream_psi_withheld{job=%q,namespace=%q,monitor=%q,window=%q,segment='all',feature=%q} == 1" $labels.job $labels.namespace $labels.monitor $labels.window $labels.feature) }}: {{ first . | label "reason" }}{{ end }}
        description: Drift in this feature would not page.
        status_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/?monitor={{ urlquery $labels.monitor }}&window={{ urlquery $labels.window }}&segment={{ urlquery $labels.segment }}&feature={{ urlquery $labels.feature }}
          {{- end }}
        runbook_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#driftscorewithheld
          {{- end }}
    - record: monitor:stream_psi_volume:condition
      expr: |
        group by (job, namespace, monitor) (
          last_over_time(stream_psi_volume_direction[5m]) != 0
          or (ALERTS{alertname="RowVolumeUnusual"} and on (job, namespace) job:stream_psi_unobservable:min2m)
        )
    - alert: RowVolumeUnusual
      expr: |
        (
          group without (alertname, alertstate, severity) (ALERTS{alertname="RowVolumeUnusual"})
          or on (job, namespace, monitor) monitor:stream_psi_labels:info
          or on (job, namespace, monitor) monitor:stream_psi_volume:condition
        )
        and on (job, namespace, monitor) monitor:stream_psi_volume:condition
      labels:
        severity: warning
      annotations:
        summary: |-
          {{- $selector := printf "{job=%q,namespace=%q,monitor=%q})" $labels.job $labels.namespace $labels.monitor -}}
          {{ $labels.monitor }} has unusual row volume
          {{- with query (print "max(stream_psi_volume_rows" $selector) }}: {{ first . | value | printf "%.0f" }} rows in the last hour, usually
            {{- "" }} {{ query (print "max(stream_psi_volume_usual_low_rows" $selector) | first | value | printf "%.0f" }} to
            {{- "" }} {{ query (print "max(stream_psi_volume_usual_high_rows" $selector) | first | value | printf "%.0f" }}
          {{- end }}
        description: A producer may have stopped, or be sending duplicates.
        status_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/{{ with $labels.monitor }}?monitor={{ urlquery . }}{{ end }}
          {{- end }}
        runbook_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#rowvolumeunusual
          {{- end }}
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
        summary: '{{ if $labels.job }}No replica of {{ $labels.job }} answers{{ else }}Prometheus scrapes no stream-psi{{ end }}: drift would not page'
        description: 'Read the scrape error on Prometheus''s targets page. If the process has ended, the last line of its log says why, and `stream-psi check --config config.yaml` tests the config, the broker and the store. If it runs, it must listen where Prometheus can reach it: http.host is 127.0.0.1 unless set. Restarting is safe, and no row is lost while Kafka still holds it. More in docs/runbook.md#driftmonitordown.'
    - record: monitor:stream_psi_stalled:condition
      expr: |
        max by (job, namespace, monitor) (
          monitor:stream_psi_stalled:by_cause
          or (
            ALERTS{alertname="DriftMonitorStalled", alertstate="firing"}
            and on (job, namespace, monitor) last_over_time(monitor:stream_psi_stalled:by_cause[5m])
          )
          or (
            ALERTS{alertname="DriftMonitorStalled", alertstate="firing"}
            and on (job, namespace) job:stream_psi_unobservable:min2m
          )
        )
    - alert: DriftMonitorStalled
      expr: |
        (
          group without (alertname, alertstate, severity) (ALERTS{alertname="DriftMonitorStalled"})
          or on (job, namespace, monitor) monitor:stream_psi_labels:info
          or on (job, namespace, monitor) monitor:stream_psi_stalled:condition
        )
        and on (job, namespace, monitor) monitor:stream_psi_stalled:condition
      for: 10m
      labels:
        severity: critical
      annotations:
        summary: |-
          {{ or $labels.monitor $labels.job }} has stopped counting
          {{- with query (printf "monitor:stream_psi_stalled:by_cause{job=%q,namespace=%q,monitor=%q}" $labels.job $labels.namespace $labels.monitor) }}
            {{- $cause := first . | label "cause" }}
            {{- if eq $cause "store" }}: no replica can use the store
            {{- else if eq $cause "broker" }}: topic
              {{- with query (printf "stream_psi_monitor_info{job=%q,namespace=%q,monitor=%q}" $labels.job $labels.namespace $labels.monitor) }} {{ first . | label "topic" }}{{ end }} is absent, denied or unreachable
            {{- else }}: the workers make no progress{{ end }}
          {{- end }}
        description: New drift would not page. The status UI gives the error. No row is lost while Kafka still holds it.
        status_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/{{ with $labels.monitor }}?monitor={{ urlquery . }}{{ end }}
          {{- end }}
        runbook_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#driftmonitorstalled
          {{- end }}
    - record: monitor:stream_psi_cannot_page:condition
      expr: |
        group by (job, namespace, monitor) (
          last_over_time(stream_psi_unable_to_page{reason!="too_few_rows"}[5m])
          or count by (job, namespace, monitor) (
            group by (job, namespace, monitor, window) (last_over_time(stream_psi_unable_to_page[5m]))
          ) == count by (job, namespace, monitor) (
            group by (job, namespace, monitor, window) (last_over_time(stream_psi_window_info[5m]))
          )
          or (
            ALERTS{alertname="DriftMonitorCannotPage", alertstate="firing"}
            and on (job, namespace) job:stream_psi_unobservable:min2m
          )
        )
        unless on (job, namespace, monitor) (
          monitor:stream_psi_stalled:condition
          unless on (job, namespace, monitor) ALERTS{alertname="DriftMonitorCannotPage", alertstate="firing"}
        )
    - alert: DriftMonitorCannotPage
      expr: |
        (
          group without (alertname, alertstate, severity) (ALERTS{alertname="DriftMonitorCannotPage"})
          or on (job, namespace, monitor) monitor:stream_psi_labels:info
          or on (job, namespace, monitor) monitor:stream_psi_cannot_page:condition
        )
        and on (job, namespace, monitor) monitor:stream_psi_cannot_page:condition
      for: 15m
      labels:
        severity: critical
      annotations:
        summary: |-
          {{ $labels.monitor }} receives messages and cannot page
          {{- range query (printf "group by (window, reason) (stream_psi_unable_to_page{job=%q,namespace=%q,monitor=%q})" $labels.job $labels.namespace $labels.monitor) | sortByLabel "window" }}; {{ label "window" . }}: {{ label "reason" . }}{{ end }}
        description: New drift would not page in these windows.
        status_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/{{ with $labels.monitor }}?monitor={{ urlquery . }}{{ end }}
          {{- end }}
        runbook_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#driftmonitorcannotpage
          {{- end }}
    - record: monitor:stream_psi_broken:condition
      expr: |
        group by (job, namespace, monitor) (
          last_over_time(stream_psi_monitor_broken[5m]) == 1
          unless on (job, namespace, monitor) last_over_time(stream_psi_baseline_info[5m])
          or (
            ALERTS{alertname="DriftMonitorBroken", alertstate="firing"}
            and on (job, namespace) job:stream_psi_unobservable:min2m
          )
        )
    - alert: DriftMonitorBroken
      expr: |
        (
          group without (alertname, alertstate, severity) (ALERTS{alertname="DriftMonitorBroken"})
          or on (job, namespace, monitor) monitor:stream_psi_labels:info
          or on (job, namespace, monitor) monitor:stream_psi_broken:condition
        )
        and on (job, namespace, monitor) monitor:stream_psi_broken:condition
      for: 10m
      labels:
        severity: critical
      annotations:
        summary: '{{ $labels.monitor }} is not running: its config or baseline cannot be loaded'
        description: Its drift would not page. The other monitors run. The status UI and `stream-psi check` give the error.
        status_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/{{ with $labels.monitor }}?monitor={{ urlquery . }}{{ end }}
          {{- end }}
        runbook_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#driftmonitorbroken
          {{- end }}
    - record: monitor:stream_psi_no_traffic:condition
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
            and on (job, namespace) job:stream_psi_unobservable:min2m
          )
        )
    - alert: DriftMonitorNoTraffic
      expr: |
        (
          group without (alertname, alertstate, severity) (ALERTS{alertname="DriftMonitorNoTraffic"})
          or on (job, namespace, monitor) monitor:stream_psi_labels:info
          or on (job, namespace, monitor) monitor:stream_psi_no_traffic:condition
        )
        and on (job, namespace, monitor) monitor:stream_psi_no_traffic:condition
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: |-
          {{ $labels.monitor }} has counted no row
          {{- with query (printf "floor(monitor:stream_psi_silence_seconds:min{job=%q,namespace=%q,monitor=%q} / 3600)" $labels.job $labels.namespace $labels.monitor) }} for {{ first . | value }} h{{ end }}
        description: The model has stopped, or its events no longer reach this monitor. Drift alerts keep their level.
        status_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/{{ with $labels.monitor }}?monitor={{ urlquery . }}{{ end }}
          {{- end }}
        runbook_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#driftmonitornotraffic
          {{- end }}
    - record: monitor:stream_psi_rejecting:condition
      expr: |
        max by (job, namespace, monitor, reason) (
          monitor:stream_psi_uncounted:rise1h{reason=~"lost|too_large"} > 0
          or monitor:stream_psi_uncounted:rise1h
            > ignoring (reason) group_left ()
              0.01 * (monitor:stream_psi_rows:max - min_over_time(monitor:stream_psi_rows:max[1h]))
          or (ALERTS{alertname="DriftMonitorRejecting"} and on (job, namespace) job:stream_psi_unobservable:min2m)
        )
    - alert: DriftMonitorRejecting
      expr: |
        (
          group without (alertname, alertstate, severity) (ALERTS{alertname="DriftMonitorRejecting"})
          or on (job, namespace, monitor, reason) (
            label_replace(monitor:stream_psi_labels:info, "reason", "malformed", "", "")
            or label_replace(monitor:stream_psi_labels:info, "reason", "too_large", "", "")
            or label_replace(monitor:stream_psi_labels:info, "reason", "bad_time", "", "")
            or label_replace(monitor:stream_psi_labels:info, "reason", "future", "", "")
            or label_replace(monitor:stream_psi_labels:info, "reason", "expired", "", "")
            or label_replace(monitor:stream_psi_labels:info, "reason", "lost", "", "")
            or label_replace(monitor:stream_psi_labels:info, "reason", "unbatched", "", "")
          )
          or on (job, namespace, monitor, reason) monitor:stream_psi_rejecting:condition
        )
        and on (job, namespace, monitor, reason) monitor:stream_psi_rejecting:condition
      labels:
        severity: warning
      annotations:
        summary: |-
          {{ $labels.monitor }} is leaving records out ({{ $labels.reason }})
          {{- with query (printf "monitor:stream_psi_uncounted:rise1h{job=%q,namespace=%q,monitor=%q,reason=%q} > 0" $labels.job $labels.namespace $labels.monitor $labels.reason) }}: {{ first . | value | printf "%.0f" }} in the last hour{{ end }}
        description: The scores describe only the rows that were counted.
        status_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/{{ with $labels.monitor }}?monitor={{ urlquery . }}{{ end }}
          {{- end }}
        runbook_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#driftmonitorrejecting
          {{- end }}
    - record: monitor:stream_psi_reload_failed:condition
      expr: |
        group by (job, namespace, monitor) (
          last_over_time(stream_psi_monitor_broken[5m]) == 1
          and on (job, namespace, monitor) last_over_time(stream_psi_baseline_info[5m])
        )
        or on (job, namespace) min by (job, namespace) (last_over_time(stream_psi_config_reload_success[5m])) == 0
    - alert: DriftMonitorReloadFailed
      expr: |
        (
          group without (alertname, alertstate, severity) (ALERTS{alertname="DriftMonitorReloadFailed"})
          or on (job, namespace, monitor) monitor:stream_psi_labels:info
          or on (job, namespace, monitor) monitor:stream_psi_reload_failed:condition
        )
        and on (job, namespace, monitor) monitor:stream_psi_reload_failed:condition
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: '{{ or $labels.monitor $labels.job }} refused its new config or baseline, and goes on with the old'
        description: The log names the error. Fix it before a restart, which would fail on the same files.
        status_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/{{ with $labels.monitor }}?monitor={{ urlquery . }}{{ end }}
          {{- end }}
        runbook_url: |-
          {{- with query (printf "job:stream_psi_url:max{job=%q,namespace=%q}" $labels.job $labels.namespace) -}}
          {{ first . | label "url" | reReplaceAll "/+$" "" }}/runbook#driftmonitorreloadfailed
          {{- end }}
