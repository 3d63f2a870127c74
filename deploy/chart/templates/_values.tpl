{{/*
Every template starts with this. It replaces .Values with clean ones that hold every
key in its right type, or fails with a sentence for each problem.

Helm would enforce a values.schema.json before any template could clean a value, and it
hides a default from the templates when the user's key is blank. So the schema is an
ordinary file, and holds the defaults too.
*/}}
{{- define "podcreds.prepare" -}}
{{- if not (hasKey . "problems") }}
  {{- $schema := .Files.Get "files/schema.json" | mustFromJson }}
  {{- $run := dict "schema" $schema "problems" list }}
  {{- $given := dict }}
  {{- range $key, $value := .Values }}
    {{- /* Keys that only hold YAML anchors. */}}
    {{- if not (regexMatch "^(x-|[._])" $key) }}{{ $_ := set $given $key $value }}{{ end }}
  {{- end }}
  {{- $top := dict "run" $run "rule" $schema "path" "" "value" $given }}
  {{- include "podcreds.clean" $top }}
  {{- if not $run.problems }}{{ include "podcreds.checkTogether" $top }}{{ end }}
  {{- $_ := set . "Values" $top.value }}
  {{- $_ := set . "problems" $run.problems }}
  {{- with $run.problems }}{{ join "\n- " . | printf "\n- %s" | fail }}{{ end }}
{{- end }}
{{- /* `helm lint` only logs a `fail`, so it gets a document that it cannot parse. */}}
{{- with .problems }}[{{ end }}
{{- end }}

{{/*
The templates below take a node, (dict "run" "rule" "path" "value"), and leave the
clean value in it. A value that should be left out becomes nil.
*/}}

{{/* Takes (list node text). */}}
{{- define "podcreds.problem" -}}
{{- $run := (first .).run }}
{{- $_ := set $run "problems" (append $run.problems (last .)) }}
{{- end }}

{{/* Takes (list node whatItMustBe). */}}
{{- define "podcreds.refuse" -}}
{{- $node := first . }}
{{- $shown := get (dict "map" "a map" "slice" "a list") (kindOf $node.value) | default (toRawJson $node.value | abbrev 80) }}
{{- /* Such a value may hold a password or a key. */}}
{{- $instead := $node.rule.writeOnly | empty | ternary (printf ", not %s" $shown) "" }}
{{- include "podcreds.problem" (list $node (printf "%s must be %s%s" $node.path (last .) $instead)) }}
{{- $_ := set $node "value" $node.rule.default }}
{{- end }}

{{/* Follows the $ref of a node's rule. The rule's own keywords win, and its properties are added. */}}
{{- define "podcreds.resolve" -}}
{{- with get .rule "$ref" }}
  {{- $rule := omit (get $.run.schema.definitions (base .)) }}
  {{- $properties := omit ($rule.properties | default dict) }}
  {{- range $key, $value := $.rule.properties }}{{ $_ := set $properties $key $value }}{{ end }}
  {{- range $key, $value := omit $.rule "$ref" }}{{ $_ := set $rule $key $value }}{{ end }}
  {{- $_ := set $ "rule" (set $rule "properties" $properties) }}
{{- end }}
{{- end }}

{{- define "podcreds.clean" -}}
{{- include "podcreds.resolve" . }}
{{- $types := kindIs "string" .rule.type | ternary (list .rule.type) .rule.type }}
{{- $type := first $types }}
{{- if kindIs "string" .value }}
  {{- /* What `--set key=`, `--set key=[]` and an unset variable leave. It is blank unless the key can be empty. */}}
  {{- if has (trim .value) (list "" "[]" "{}") }}
    {{- if eq $type "array" }}
      {{- $_ := set . "value" list }}
    {{- else if or (ne $type "string") .rule.enum (and .rule.pattern (not (hasKey .rule "default")) (not (regexMatch .rule.pattern ""))) }}
      {{- $_ := set . "value" nil }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if kindIs "invalid" .value }}{{ $_ := set . "value" .rule.default }}{{ end }}
{{- if and (eq $type "object") (kindIs "invalid" .value) }}
  {{- /* A group of settings that was left out still has its defaults. */}}
  {{- if and .rule.properties (not .within) }}{{ include "podcreds.clean.object" (set . "value" dict) }}{{ end }}
{{- else if not (kindIs "invalid" .value) }}
  {{- include (printf "podcreds.clean.%s" $type) (set . "types" $types) }}
{{- end }}
{{- end }}

{{- define "podcreds.clean.object" -}}
{{- if and (kindIs "slice" .value) (not .value) }}{{ $_ := set . "value" dict }}{{ end }}
{{- if not (kindIs "map" .value) }}
  {{- $keys := keys (.rule.properties | default dict) | sortAlpha }}
  {{- $example := has "enabled" $keys | ternary "enabled" (first $keys) }}
  {{- include "podcreds.refuse" (list . (empty $keys | ternary "a map of keys to values" (printf "a map with keys such as %v" $example))) }}
{{- else }}
  {{- $node := . }}
  {{- $properties := .rule.properties | default dict }}
  {{- $others := .rule.additionalProperties }}
  {{- /* Within a Kubernetes structure, what was left out stays out. */}}
  {{- $within := or .within (hasKey .rule "default") }}
  {{- $clean := dict }}
  {{- range $key := concat (keys .value) (keys $properties) | uniq | sortAlpha }}
    {{- $path := printf "%s.%s" $node.path $key | trimPrefix "." }}
    {{- $child := dict "run" $node.run "path" $path "value" (index $node.value $key) "rule" (get $properties $key | default $others) "within" $within }}
    {{- if kindIs "map" $child.rule }}
      {{- include "podcreds.clean" $child }}
    {{- else if not $others }}
      {{- include "podcreds.unknown" (set $child "key" $key) }}
    {{- end }}
    {{- if not (kindIs "invalid" $child.value) }}
      {{- with $node.rule.propertyNames }}
        {{- $name := dict "run" $node.run "path" (printf "each key of %s" $node.path) "value" $key "rule" . }}
        {{- include "podcreds.clean" $name }}
        {{- $key = $name.value | default $key }}
      {{- end }}
      {{- $_ := set $clean $key $child.value }}
    {{- end }}
  {{- end }}
  {{- range $key := and $clean .rule.required | default list }}
    {{- if not (index $node.value $key) }}{{ include "podcreds.problem" (list $node (printf "%s.%s is required" $node.path $key)) }}{{ end }}
  {{- end }}
  {{- $_ := set . "value" $clean }}
{{- end }}
{{- end }}

{{/* Refuses a key that the chart lacks, unless it is blank, and names the keys that may have been meant. */}}
{{- define "podcreds.unknown" -}}
{{- if not (has (toJson .value) (list "null" "\"\"" "{}" "[]")) }}
  {{- $word := regexReplaceAll "[-_ ]" (lower .key) "" }}
  {{- $search := dict "run" .run "rule" .run.schema "path" "" "word" $word "found" (dict) }}
  {{- include "podcreds.search" $search }}
  {{- $found := keys $search.found | sortAlpha }}
  {{- $group := trimSuffix .key .path }}
  {{- $near := list }}
  {{- range $found }}{{ if and $group (hasPrefix $group .) }}{{ $near = append $near . }}{{ end }}{{ end }}
  {{- $meant := get .run.schema "x-elsewhere" | dig $word ($near | default $found | join " or ") }}
  {{- $advice := empty $meant | ternary "docs/values.md lists those that exist" (printf "use %s" $meant) }}
  {{- if contains "." .key }}{{ $advice = "in a values file, write each part of the name as a key of its own" }}{{ end }}
  {{- include "podcreds.problem" (list . (printf "%s is not a value of this chart: %s" .path $advice)) }}
{{- end }}
{{- $_ := set . "value" nil }}
{{- end }}

{{/* Adds to .found the path of each setting whose key is .word. */}}
{{- define "podcreds.search" -}}
{{- include "podcreds.resolve" . }}
{{- if not (hasKey .rule "default") }}
  {{- range $key, $rule := .rule.properties }}
    {{- $path := printf "%s.%s" $.path $key | trimPrefix "." }}
    {{- if eq (lower $key | trimSuffix "s") (trimSuffix "s" $.word) }}{{ $_ := set $.found $path true }}{{ end }}
    {{- include "podcreds.search" (dict "run" $.run "rule" $rule "path" $path "word" $.word "found" $.found) }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "podcreds.clean.array" -}}
{{- $format := .rule.format | default "" }}
{{- $items := .value }}
{{- if and (kindIs "map" $items) (or (not $items) (has $format (list "env" "args"))) }}
  {{- $items = list }}
  {{- range $key, $value := .value }}
    {{- $text := dict "run" $.run "path" (printf "%s.%s" $.path $key) "value" $value "rule" $.run.schema.definitions.text }}
    {{- include "podcreds.clean" $text }}
    {{- if kindIs "invalid" $text.value }}
    {{- else if eq $format "env" }}
      {{- $items = append $items (dict "name" $key "value" $text.value) }}
    {{- else }}
      {{- $items = append $items (printf "--%s=%s" (trimPrefix "--" $key) $text.value) }}
    {{- end }}
  {{- end }}
{{- else if not (kindIs "slice" $items) }}
  {{- $items = list $items }}
{{- end }}
{{- $clean := list }}
{{- range $i, $item := $items }}
  {{- if and (eq $format "names") (kindIs "map" $item) }}{{ $item = $item.name | default $item }}{{ end }}
  {{- $parts := list $item }}
  {{- if kindIs "string" $item }}
    {{- if has $format (list "words" "names") }}{{ $parts = regexFindAll "[^\\s,]+" $item -1 }}{{ end }}
    {{- /* "--flag value" in one item would be an unknown flag. */}}
    {{- if eq $format "args" }}{{ $parts = regexReplaceAll "^(--[-\\w]+) +([^-\\s])" (trim $item) "${1}=${2}" | list | compact }}{{ end }}
  {{- end }}
  {{- range $parts }}
    {{- $child := dict "run" $.run "path" (printf "%s[%d]" $.path $i) "value" . "rule" $.rule.items "within" true }}
    {{- include "podcreds.clean" $child }}
    {{- if not (kindIs "invalid" $child.value) }}{{ $clean = append $clean $child.value }}{{ end }}
  {{- end }}
{{- end }}
{{- $_ := set . "value" $clean }}
{{- end }}

{{- define "podcreds.clean.boolean" -}}
{{- $word := toString .value | trim | lower }}
{{- $yes := has $word (list "true" "yes" "on" "1") }}
{{- if not (or $yes (has $word (list "false" "no" "off" "0"))) }}
  {{- include "podcreds.refuse" (list . "true or false") }}
{{- else if and .rule.const (not $yes) }}
  {{- include "podcreds.refuse" (list . .rule.description) }}
{{- else }}
  {{- $_ := set . "value" $yes }}
{{- end }}
{{- end }}

{{- define "podcreds.clean.integer" -}}
{{- $text := kindIs "string" .value | ternary .value (toJson .value) | trim }}
{{- if and (regexMatch "^[0-9]{1,10}$" $text) (ge (atoi $text) (int .rule.minimum)) (le (atoi $text) (int .rule.maximum)) }}
  {{- $_ := set . "value" (atoi $text) }}
{{- else if and .rule.pattern (regexMatch .rule.pattern (lower $text)) }}
  {{- $_ := set . "value" (lower $text) }}
{{- else }}
  {{- include "podcreds.refuse" (list . (.rule.description | default (printf "a whole number from %d to %d" (int .rule.minimum) (int .rule.maximum)))) }}
{{- end }}
{{- end }}

{{/*
YAML reads 1.10 as 1.1, 1.0 as 1 and no as false, before the chart sees them. Labels and
the like take a whole number or a boolean. A name takes a number only from --set, which
keeps its digits, or if it is too long to be a version.
*/}}
{{- define "podcreds.clean.string" -}}
{{- $text := kindIs "string" .value | ternary .value (toJson .value) }}
{{- $exact := "^[0-9]{7,15}$" }}
{{- if has "boolean" .types }}{{ $exact = "^(true|false|-?[0-9]{1,15})$" }}{{ end }}
{{- if or (kindIs "string" .value) (kindIs "int64" .value) (has "number" .types) .rule.enum }}{{ $exact = "" }}{{ end }}
{{- $pattern := .rule.pattern | default "" }}
{{- if or $pattern .rule.enum }}{{ $text = trim $text }}{{ end }}
{{- if .rule.enum }}
  {{- $known := omit (get .rule "x-spellings" | default dict) }}
  {{- range .rule.enum }}{{ $_ := set $known (lower .) . }}{{ end }}
  {{- with get $known (lower $text) }}
    {{- $_ := set $ "value" . }}
  {{- else }}
    {{- include "podcreds.refuse" (list . (printf "%s or %s" (initial .rule.enum | join ", ") (last .rule.enum))) }}
  {{- end }}
{{- else if or (kindIs "map" .value) (kindIs "slice" .value) }}
  {{- include "podcreds.refuse" (list . (.rule.description | default "text (with --set, write a dot in a key as \\.)")) }}
{{- else if not (or (regexMatch $pattern $text) (and (not (has "number" .types)) (regexMatch $pattern (lower $text)))) }}
  {{- include "podcreds.refuse" (list . .rule.description) }}
{{- else if not (regexMatch $exact $text) }}
  {{- include "podcreds.problem" (list . (printf "%s must be in quotes: without them YAML reads it as %s, which may not be what you wrote" .path $text)) }}
  {{- $_ := set . "value" $text }}
{{- else }}
  {{- $_ := set . "value" (regexMatch $pattern $text | ternary $text (lower $text)) }}
{{- end }}
{{- end }}
