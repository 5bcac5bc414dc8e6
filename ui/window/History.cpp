#include "ui/window/History.h"

#include "ui/support/Preferences.h"

#include <QFileInfo>

namespace seamline {
namespace {

constexpr int mostRecent = 10;
constexpr int mostViews = 30;

} // namespace

QStringList recentReferences() {
    return preferences().value("recent").toStringList();
}

void addRecent(const QString& reference) {
    QStringList recent = recentReferences();
    recent.removeAll(reference);
    recent.prepend(reference);
    preferences().setValue("recent", recent.mid(0, mostRecent));
}

void clearRecent() {
    preferences().remove("recent");
    preferences().remove("views");
}

QString shortNameOf(const QString& reference) {
    return reference.startsWith('/') ? QFileInfo(reference).fileName() : reference;
}

QVariantMap rememberedView(const QString& model) {
    for (const QVariant& view : preferences().value("views").toList())
        if (view.toMap().value("model") == model)
            return view.toMap();
    return {};
}

void rememberView(const QString& model, QVariantMap view) {
    QVariantList views = preferences().value("views").toList();
    views.removeIf([&](const QVariant& other) { return other.toMap().value("model") == model; });
    view["model"] = model;
    views.prepend(view);
    preferences().setValue("views", views.mid(0, mostViews));
}

} // namespace seamline
