# prometheus-alertmanager --config.file=deploy/alertmanager/alertmanager.yaml \
#   --web.listen-address=127.0.0.1:9093 --cluster.listen-address=
#
# To use PagerDuty or Slack, remove the "#> " before its lines and put the secret in the file that they name.
templates:
  - stream-psi.tmpl

route:
  receiver: team
  # One notification for a monitor, however many features, windows and replicas.
  group_by: [job, namespace, monitor]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 12h
  routes:
    # A longer window has confirmed a break that a sudden window already reported.
    - receiver: discard
      matchers: [repeat="true"]
    - receiver: pager
      matchers: [severity="critical"]
      # PagerDuty makes a group one incident. A stall must not join one for drift that is already acknowledged.
      group_by: [job, namespace, monitor, alertname]
      continue: true
    # Routing by owner: this gets every alert of a monitor with `labels: {team: risk}`. Add a route for each team.
    - receiver: risk
      matchers: [team="risk"]
    - receiver: team

receivers:
  # Critical alerts only.
  - name: pager
    #> pagerduty_configs:
    #>   - routing_key_file: /run/secrets/pagerduty_routing_key
    #>     description: '{{ template "stream_psi.title" . }}'
    #>     details:
    #>       firing: '{{ template "stream_psi.text" . }}'
    #>       resolved: ""
    #>     links:
    #>       - text: '{{ template "stream_psi.link_text" . }}'
    #>         href: '{{ template "stream_psi.link" . }}'

  # Every alert that has no route by owner. print_notifications.py listens at this address.
  - name: team
    webhook_configs:
      - url: http://127.0.0.1:5001/
        send_resolved: true
    #> slack_configs:
    #>   - api_url_file: /run/secrets/slack_webhook_url
    #>     send_resolved: true
    #>     title: '{{ template "stream_psi.title" . }}'
    #>     title_link: '{{ template "stream_psi.link" . }}'
    #>     fallback: '{{ template "stream_psi.title" . }}'
    #>     text: '{{ template "stream_psi.text" . }}'
    #>     mrkdwn_in: [pretext]  # Not the text: underscores in a feature's name are not emphasis.

  - name: risk
    webhook_configs:
      - url: http://127.0.0.1:5001/risk
        send_resolved: true

  - name: discard

inhibit_rules:
  # A cause that is found after its page arrives as a copy of the page. It replaces the page in the same incident.
  - source_matchers: [alertname="FeatureDriftHigh", explained="true"]
    target_matchers: [alertname="FeatureDriftHigh", explained=""]
    equal: [job, namespace, monitor, window, segment, feature]

  # One break is one notification: a page covers its feature's warnings in every window.
  - source_matchers: [alertname="FeatureDriftHigh"]
    target_matchers: [alertname=~"FeatureDriftModerate|FeatureMissing|FeatureOutsideBaseline"]
    equal: [job, namespace, monitor, feature]

  # With no rows coming in, every score is withheld and the volume is low, for the same reason.
  - source_matchers: [alertname=~"DriftMonitorNoTraffic|DriftMonitorStalled|DriftMonitorCannotPage"]
    target_matchers: [alertname=~"DriftScoreWithheld|RowVolumeUnusual"]
    equal: [job, namespace, monitor]
