#pragma once

#include <QStringList>
#include <QVariantMap>

namespace seamline {

// What was opened lately, newest first.

QStringList recentReferences();
void addRecent(const QString& reference);
void clearRecent();
/// A file's name, or all of any other reference.
QString shortNameOf(const QString& reference);

/// How the graph of a model was folded and scrolled. Empty for one that has not been open lately.
QVariantMap rememberedView(const QString& model);
void rememberView(const QString& model, QVariantMap view);

} // namespace seamline
