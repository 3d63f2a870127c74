# For each line of input, prints "ok" and the Ruby SDK's identity, or "error" and the reason.
require "aws-sdk-core"

$stdout.sync = true
puts "ready"
sts = nil
$stdin.each_line do
  sts ||= Aws::STS::Client.new(endpoint: ENV.fetch("AWS_ENDPOINT_URL"))
  puts "ok #{sts.get_caller_identity.arn}"
rescue StandardError => e
  puts "error #{e.message.split.join(' ')}"
end
