#pragma once

#include "core/simulate/Estimate.h"
#include "ui/support/Theme.h"

#include <QCoreApplication>

#include <array>

namespace seamline {

/// One kind of memory as bars and charts show it.
struct MemoryPart {
    const char* name;
    int64_t MemoryUse::* bytes;
    QColor Theme::* color;

    QString title() const { return QCoreApplication::translate("MemoryPart", name); }
};

/// From the bottom of a stack to its top. No plan has both an optimizer and a cache.
inline constexpr std::array<MemoryPart, 5> memoryParts = {
    {{QT_TRANSLATE_NOOP("MemoryPart", "weights"), &MemoryUse::weightBytes, &Theme::weights},
     {QT_TRANSLATE_NOOP("MemoryPart", "gradients"), &MemoryUse::gradientBytes, &Theme::gradients},
     {QT_TRANSLATE_NOOP("MemoryPart", "optimizer"), &MemoryUse::optimizerBytes, &Theme::optimizer},
     {QT_TRANSLATE_NOOP("MemoryPart", "KV cache"), &MemoryUse::cacheBytes, &Theme::optimizer},
     {QT_TRANSLATE_NOOP("MemoryPart", "activations"), &MemoryUse::activationBytes, &Theme::saved}}};

} // namespace seamline
