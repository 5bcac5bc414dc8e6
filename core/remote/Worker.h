#pragma once

#include "core/remote/Board.h"
#include "core/remote/Protocol.h"

#include <functional>
#include <stop_token>

namespace seamline {

/// This host with the GPUs that the worker can use, and the user's own catalogue. Starts a worker only if
/// there is a CUDA one.
Machine detectMachine();

// Each of the next three gives a plan on the traced kernels, which are all that a worker has.

/// The plan on devices that this machine has. Those of other hardware are replaced by local ones, and
/// only a capacity that the user set carries over.
Plan rehearsal(Plan plan, const Machine& machine);

/// The plan on local devices of the very kinds that it names. Throws if this machine lacks one.
Plan onOwnHardware(Plan plan, const Machine& machine);

/// The plan on the local devices that `text` lists. With fewer than it has, its devices take them in turn.
Plan onLocalDevices(Plan plan, std::string_view text, const Machine& machine);

/// Throws if the run could not write its files, or would write over its inputs or one of `precious`.
void requireSafeOutputs(const RunRequest& request, std::vector<Path> precious);

/// Has a worker process turn a TorchScript file into a `.pt2` archive. Throws what the worker reports.
void recordInWorker(const RecordRequest& request, const std::stop_token& stop);

struct RunObserver {
    std::function<void(const Progress&)> progress;
    std::function<void(const Notice&)> notice;
};

/// Runs a plan in a worker process and waits for the result. Throws what the worker reports.
Measurement runInWorker(const RunRequest& request, const Board& board, const RunObserver& observer,
                        const std::stop_token& stop);

/// Likewise measures a plan's operators and links, into the cache.
MeasureOutcome measureInWorker(const MeasureRequest& request, const RunObserver& observer,
                               const std::stop_token& stop = {});

} // namespace seamline
