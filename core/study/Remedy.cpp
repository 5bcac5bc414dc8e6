#include "core/study/Remedy.h"

#include "core/base/Text.h"
#include "core/graph/Outline.h"
#include "core/rewrite/BindSizes.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace seamline {

namespace {

constexpr size_t mostFlagsListed = 8;

struct Edit {
    Plan plan;
    std::string text;
};

class Search {
public:
    Search(Study& study, const Plan& plan) : m_study(study), m_start(study.evaluate(plan)) {}

    std::string run() {
        const Edit unchanged{m_start.plan};
        for (const auto attempt : {&Search::thriftierSchedule, &Search::checkpoints, &Search::smallerBatch,
                                   &Search::otherCuts, &Search::moreDevices})
            if (const std::optional<Edit> edit = (this->*attempt)(unchanged))
                return edit->text;
        const Edit checkpointed = withCheckpoints(unchanged, count(m_start.graph().nodes));
        for (const auto attempt : {&Search::smallerBatch, &Search::moreDevices})
            if (const std::optional<Edit> edit = (this->*attempt)(checkpointed))
                return edit->text;
        return {};
    }

private:
    static Edit then(Edit edit, const std::string& text) {
        edit.text += (edit.text.empty() ? "" : ", and ") + text;
        return edit;
    }

    /// An edit that is impossible is just one that does not help.
    std::optional<Edit> ifFits(const std::function<Edit()>& make) {
        try {
            const Edit edit = make();
            return m_study.evaluate(edit.plan).estimate.fits() ? std::optional(edit) : std::nullopt;
        } catch (const Error&) {
            return std::nullopt;
        }
    }

    std::optional<Edit> thriftierSchedule(const Edit& base) {
        return ifFits([&] {
            Edit edit = base;
            edit.plan.schedule = base.plan.devices.size() > base.plan.cuts.size()
                                     ? Schedule::OneForwardOneBackward
                                     : Schedule::Interleaved;
            edit.plan.customOrder.clear();
            return then(edit, "use --schedule " + choiceName(edit.plan.schedule));
        });
    }

    /// Checkpoints so many more of the blocks that save most, on each device that is over its capacity.
    Edit withCheckpoints(Edit edit, int number) const {
        const Graph& graph = m_start.graph();
        std::vector<CallMember> members = visibleMembers(graph, outlineOpenCalls(graph));
        const auto savedBy = [&](const CallMember& member) {
            return m_start.costs().sum(member.nodes).savedBytes;
        };
        std::ranges::stable_sort(members, std::greater(), savedBy);
        std::vector<int> added(m_start.plan.devices.size());
        std::vector<std::string> flags;
        for (const CallMember& member : members) {
            const int device = m_start.deviceOf(member.nodes.begin);
            const auto overlaps = [&](NodeRange region) { return region.overlaps(member.nodes); };
            if (m_start.estimate.devices[device].spareBytes() < 0 && savedBy(member) > 0 &&
                member.nodes.end - member.nodes.begin > 1 &&
                std::ranges::none_of(m_start.markers.regions, overlaps) && added[device]++ < number) {
                edit.plan.checkpoints.push_back(m_start.subject->places.nameOfRange(member.nodes));
                flags.push_back("--checkpoint " + edit.plan.checkpoints.back());
            }
        }
        const size_t unlisted = flags.size() - std::min(flags.size(), mostFlagsListed);
        flags.resize(flags.size() - unlisted);
        return flags.empty()
                   ? edit
                   : then(edit, fmt::format(
                                    "add {}{}", fmt::join(flags, " "),
                                    unlisted > 0
                                        ? fmt::format(" and so on for the {} blocks that save the next most",
                                                      unlisted)
                                        : ""));
    }

    std::optional<Edit> checkpoints(const Edit& base) {
        const auto with = [&](int number) { return ifFits([&] { return withCheckpoints(base, number); }); };
        for (int enough = 1; enough < 2 * count(m_start.graph().calls); enough *= 2) {
            if (!with(enough))
                continue;
            for (int tooFew = enough / 2; tooFew + 1 < enough;) {
                const int middle = (tooFew + enough) / 2;
                (with(middle) ? enough : tooFew) = middle;
            }
            return with(enough);
        }
        return std::nullopt;
    }

    std::optional<Edit> smallerBatch(const Edit& base) {
        for (int64_t batch = samplesPerMicrobatch(m_start.graph()) / 2; batch > 0; batch /= 2) {
            while (m_start.samplesPerStep % batch != 0)
                --batch;
            Edit edit = base;
            edit.plan.dims["batch"] = batch;
            edit.plan.globalBatch = m_start.samplesPerStep;
            const std::string text =
                fmt::format("use --dim batch={} --global-batch {}", batch, m_start.samplesPerStep);
            if (auto found = ifFits([&] { return then(edit, text); }))
                return found;
        }
        return std::nullopt;
    }

    std::optional<Edit> otherCuts(const Edit& base) {
        return ifFits([&] {
            const Plan plan = m_study.balanced(base.plan, Balance::Memory, count(base.plan.cuts) + 1);
            return then({plan, base.text}, "place the cuts with --balance memory");
        });
    }

    std::optional<Edit> moreDevices(const Edit& base) {
        const int now = count(base.plan.devices);
        for (int devices = now + 1; devices <= 8 * now; devices += std::max(1, devices / 4)) {
            const auto make = [&] {
                Plan plan = base.plan;
                plan.devices = resized(plan.devices, devices, m_study.machine());
                return then({m_study.balanced(plan, Balance::Memory, usualStages(plan)), base.text},
                            fmt::format("use {} devices with --balance memory", devices));
            };
            if (auto found = ifFits(make))
                return found;
        }
        return std::nullopt;
    }

    Study& m_study;
    Evaluation m_start;
};

} // namespace

std::string findRemedy(Study& study, const Plan& plan) {
    return Search(study, plan).run();
}

} // namespace seamline
