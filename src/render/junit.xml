<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="mcp-conform" time="{{ "{:.3}"|format(seconds) }}">
{%- for suite in suites %}
  <testsuite name="{{ suite.name }}" tests="{{ suite.cases.len() }}" failures="{{ suite.count("failure") }}" errors="{{ suite.count("error") }}" skipped="{{ suite.count("skipped") }}">
  {%- for case in suite.cases %}
    <testcase name="{{ case.name }}" classname="{{ case.class }}"
    {%- if let Some(Status { element, message, details }) = case.status %}>
      <{{ element }} message="{{ message }}">{{ details }}</{{ element }}>
    </testcase>
    {%- else %}/>{% endif %}
  {%- endfor %}
  </testsuite>
{%- endfor %}
</testsuites>
