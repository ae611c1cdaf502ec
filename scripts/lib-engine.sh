# shellcheck shell=bash disable=SC2154 # lib.sh sets $root
# Finds or starts a Docker engine for a script. Source it after lib.sh.

own_engine=

# use_engine [GROUP] exports DOCKER_HOST and PCC_TEST_DOCKER_IMAGE. It starts an
# engine, whose socket GROUP may use, when none answers; call stop_engine on exit.
use_engine() {
	local address
	address=${DOCKER_HOST:-$(docker context inspect --format '{{.Endpoints.docker.Host}}' 2>/dev/null || true)}
	if [[ -z $address ]] || ! docker --host "$address" version >/dev/null 2>&1; then
		if ! have dockerd; then
			say "There is no Docker engine, so nothing runs on Docker."
			return 0
		fi
		say "Starting a Docker engine of our own"
		own_engine=$(mktemp -d /var/tmp/pcc-engine.XXXXXX)
		address=$("$root/scripts/test-engine.sh" start "$own_engine" "$@")
		unset PCC_TEST_DOCKER_IMAGE
	fi
	export DOCKER_HOST=$address
	if [[ -z ${PCC_TEST_DOCKER_IMAGE:-} && $(uname) == Linux ]]; then
		PCC_TEST_DOCKER_IMAGE=$("$root/scripts/test-engine.sh" image)
		export PCC_TEST_DOCKER_IMAGE
	fi
}

# stop_engine stops the engine that use_engine started, and no other.
stop_engine() {
	if [[ -n $own_engine ]]; then "$root/scripts/test-engine.sh" stop "$own_engine"; fi
}
