# Until the receivers are given somewhere to send to, alerts show only on Alertmanager's own page.
route:
  receiver: ticket
  group_by: [alertname, job, namespace]
  routes:
    - matchers: ['severity="critical"']
      receiver: page
    - matchers: ['severity="info"']
      receiver: notice

receivers:
  - name: page
    # webhook_configs:
    #   - url: https://pager.example.com/hook
  - name: ticket
  - name: notice
